"""The host side of the local provider: real Linux hosts on this machine."""

# The versions that Debian and conda-forge have, which are older than kubeadm's defaults.
ETCD_TAG = "3.5.16-0"
COREDNS_TAG = "v1.8.4"
BUSYBOX_IMAGE = "docker.io/library/busybox:1.37"
