export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
key=/etc/keelwright/kubernetes.asc
nginx_is_ours=/var/lib/keelwright/steps/nginx-masked
apt_options=(-q -o DPkg::Lock::Timeout=300 -o Acquire::Retries=2 -o Dpkg::Use-Pty=0)

# With a mirror, apt reads our sources alone; the host's own stay as they are.
if [[ $apt_mirror ]]; then
  sources=/etc/keelwright/sources.list.d
  apt_options+=(-o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$sources" -o APT::Get::List-Cleanup=0)
else
  sources=/etc/apt/sources.list.d
fi

prepare_apt() {
  source /etc/os-release
  command -v apt-get >/dev/null || refuse "$PRETTY_NAME is not supported: use Debian 12 or 13, or Ubuntu 22.04 or 24.04"
  if [[ -d /run/cloud-init ]]; then timeout 300 cloud-init status --wait >/dev/null || true; fi
  if [[ $(ls -A /var/lib/dpkg/updates) ]]; then within 300 dpkg --configure -a --force-confold; fi
  mkdir -p "$sources"
  rm -f "$sources/keelwright-kubernetes.list"
  if [[ $apt_mirror && $ID == ubuntu ]]; then
    printf 'deb %s %s main universe\n' "$apt_mirror" "$VERSION_CODENAME" "$apt_mirror" "$VERSION_CODENAME-updates"
  elif [[ $apt_mirror ]]; then
    printf 'deb %s %s main\n' "$apt_mirror" "$VERSION_CODENAME"
  fi | install -m 600 /dev/stdin "$sources/keelwright-mirror.list"
  [[ $apt_mirror ]] || rm "$sources/keelwright-mirror.list"
}

# A source that is down matters only if it has one of our packages, and then the installation fails.
update_lists() {
  local output deadline=$((SECONDS + 300))
  until output=$(apt-get "${apt_options[@]}" update 2>&1); do
    [[ $output == *"Could not get lock"* ]] && ((SECONDS < deadline)) || break
    sleep 1
  done
  sed -E 's/^W: (Failed to fetch)/E: \1/' <<<"$output"
}

apt_install() {
  apt-get "${apt_options[@]}" install --yes --no-install-recommends --no-remove \
    -o Dpkg::Options::=--force-confold "$@"
}

declare -A installed state
while read -r name selection status version; do
  [[ $status != installed ]] || installed[$name]=$version
  state[$name]=$selection
done < <(dpkg-query -W -f '${Package} ${db:Status-Want} ${db:Status-Status} ${Version}\n')

missing=() outdated=() unheld=()
for name in "${packages[@]}"; do
  [[ ${installed[$name]-} ]] || missing+=("$name")
done
for name in "${kubernetes_packages[@]}"; do
  [[ ${installed[$name]-} == "$kubernetes_version"-* ]] || outdated+=("$name=$kubernetes_version-*")
  [[ ${state[$name]-} == hold && ${#outdated[@]} == 0 ]] || unheld+=("$name")
done

((${#missing[@]} + ${#outdated[@]} == 0)) || prepare_apt

if ((${#missing[@]})); then
  # The package would start a web server on port 80.
  if [[ ! ${installed[nginx]-} ]]; then
    touch "$nginx_is_ours"
    systemctl mask --quiet nginx
  fi
  update_lists
  apt_install "${missing[@]}"
fi
if [[ -e $nginx_is_ours ]]; then
  systemctl unmask --quiet nginx
  systemctl disable --quiet nginx
  rm "$nginx_is_ours"
fi

if ((${#outdated[@]})); then
  rm -f "$key"
  /usr/lib/apt/apt-helper -q download-file "$kubernetes_repository/Release.key" "$key"
  echo "deb [signed-by=$key] $kubernetes_repository/ /" |
    install -m 600 /dev/stdin "$sources/keelwright-kubernetes.list"
  update_lists
  apt_install --allow-downgrades --allow-change-held-packages "${outdated[@]}"
fi

hold() { printf '%s hold\n' "$@" | dpkg --set-selections; }
((${#unheld[@]} == 0)) || within 300 hold "${unheld[@]}" || fail "dpkg stays locked by another process"
