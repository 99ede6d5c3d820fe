#!/bin/sh
# A host's first process. It keeps the host off the machine's kernel settings, then becomes systemd.
set -e

# Only the network's settings belong to the host.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys

# kubelet insists on writing these, and on reading the kernel's log: it gets stand-ins.
for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
    kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    [ -e "/proc/sys/$setting" ] || continue
    echo 0 > "/run/sysctl.${setting##*/}"
    mount --bind "/run/sysctl.${setting##*/}" "/proc/sys/$setting"
done
ln -s /dev/null /dev/kmsg

mount --make-rshared /
python3 -IS /usr/local/lib/local-host/forward.py "$@" &
exec /lib/systemd/systemd 3<&- 4<&-
