# Fills etcd's folder from $snapshot, with the tools in etcd's own image. The data appears at one stroke.
restore_etcd() {
  local work=/var/lib/etcd/restoring peer=${own_api%:*}:2380 image tool revision bump
  rm -rf $work
  skipped+=(preflight)
  [[ ! -e /var/lib/etcd/member ]] || return 0
  kubeadm init phase preflight "$config" "$ignore_checks" # it also pulls the images
  image=$(kubeadm config images list "$config" | grep /etcd:)
  in_image() {
    ctr -n k8s.io run --rm --mount "type=bind,src=$work,dst=/work,options=rbind:rw" "$image" "restore-$SRANDOM" "$@"
  }

  echo "restoring etcd's data"
  install -d -m 700 /var/lib/etcd $work
  gunzip <"$snapshot" >$work/snapshot.db
  # etcdctl 3.6 cannot restore, and not every image of 3.5 has etcdutl.
  if in_image etcdutl version &>/dev/null; then tool=etcdutl; else tool=etcdctl; fi
  # Watchers hold newer revisions than the backup's, and must list again. So the revision jumps to a figure
  # that follows the clock, which is also past that of any earlier restore.
  revision=$(in_image $tool snapshot status /work/snapshot.db -w json | grep -Po '"revision":\K\d+')
  bump=$((EPOCHSECONDS * 10000 - revision))
  in_image $tool snapshot restore /work/snapshot.db --data-dir /work/data --name "$node" \
    --initial-cluster "$node=$peer" --initial-advertise-peer-urls "$peer" \
    --bump-revision $((bump > 0 ? bump : 10 ** 9)) --mark-compacted
  find $work/data -exec sync {} +
  mv $work/data/member /var/lib/etcd/
  sync /var/lib/etcd
  rm -rf $work
}
