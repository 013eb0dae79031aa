#!/bin/sh
# Stands in for the process supervisor of calico-node's image, on a kernel that the nodes share with the machine.
set -eu
# This container has its own /proc, without the node's masks.
for tree in kernel vm fs; do
  mount --bind "/proc/sys/$tree" "/proc/sys/$tree"
  mount -o remount,bind,ro "/proc/sys/$tree"
  grep -q " /proc/sys/$tree proc ro" /proc/mounts
done
rm -f /bin/modprobe /bin/insmod
# Felix attaches its balancer to the root of this mount. Only the machine's own root lacks the file.
mkdir -p /run/calico/cgroup /usr/lib/calico
mount -t cgroup2 cgroup2 /run/calico/cgroup
[ -e /run/calico/cgroup/cgroup.type ] || { echo "refusing to start: this is the machine's root cgroup" >&2; exit 1; }
grep -q ' /sys/fs/bpf bpf ' /proc/mounts
ln -s /opt/calico/bpf /usr/lib/calico/bpf
ln -s /opt/calico/bin/calico-node /bin/calico-node

calico-node -startup
calico-node -allocate-tunnel-addrs -allocate-tunnel-addrs-run-once
calico-node -complete-startup &
export FELIX_FELIXHOSTNAME="$NODENAME" FELIX_DATASTORETYPE="$DATASTORE_TYPE"
while :; do calico-node -felix || sleep 0.1; done
