"""The host side of the local provider: real Linux hosts on this machine."""

from schemas.loopback import LOCAL_MIRRORS, LOCAL_NETWORK

# Every site has the same addresses, in a namespace of its own. The range is set aside for test networks,
# so it is clear of the private ranges that manifests choose. A bridge has at most 1,023 ports.
NETWORK = LOCAL_NETWORK
GATEWAY = NETWORK[1]
MIRRORS = LOCAL_MIRRORS

# The versions that Debian and conda-forge have, which are older than kubeadm's defaults.
ETCD_TAG = "3.5.16-0"
COREDNS_TAG = "v1.8.4"
BUSYBOX_IMAGE = "docker.io/library/busybox:1.37"
