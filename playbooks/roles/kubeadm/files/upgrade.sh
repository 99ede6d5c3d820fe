# This check's job finds no node when the control node is drained and the others are tainted.
ignored_checks+=(CreateJob)
adapt_to_host
if $control; then wait_for_own_api; fi

if $first; then
  kubeadm upgrade apply "v$version" --yes --patches "$folder/patches" "$ignore_checks"
else
  kubeadm upgrade node --patches "$folder/patches" "$ignore_checks"
fi
if $control; then edit_corefile; fi
mark "upgraded-to-$version"
