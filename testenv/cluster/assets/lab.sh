#!/bin/bash
# The machine's side of the lab: cgroups, network namespaces and their end. Needs LAB_DIR and LAB_CACHE.
#
#   lab.sh keep                   make the lab, and remove it when standard input ends or on SIGTERM.
#                                 LAB_FAMILY is ipv4, dual or ipv6
#   lab.sh boot NODE OCTET FAMILY start a node, with the addresses of ipv4, dual or ipv6
#   lab.sh guest NODE OCTET DIR...  start a node under QEMU, hiding the machine's DIRs from it
#   lab.sh halt NODE              cut a node's power
#   lab.sh down                   remove whatever is left of a lab
#
# Whatever makes something joins the lab's cgroup first, so that `down` cannot be overtaken by a late starter.
set -euo pipefail
here=$(dirname "$0")

lan() { nsenter --net=/run/netns/kplab-lan "$@"; }
unified() { [ -e /sys/fs/cgroup/cgroup.controllers ]; }

# Prints the lab's cgroup in each hierarchy.
cgroups() {
  local controllers own
  # A v2 group that holds processes cannot pass controllers on, so ours hangs from the root.
  if unified; then echo /sys/fs/cgroup/kplab; return; fi
  while IFS=: read -r _ controllers own; do
    [ -n "$controllers" ] && [ -d "/sys/fs/cgroup/${controllers#name=}$own" ] || continue
    echo "/sys/fs/cgroup/${controllers#name=}${own%/}/kplab"
  done </proc/self/cgroup
  # Beside v1, the v2 hierarchy still decides whose sockets a BPF program sees. The name is that of this lab alone.
  own=/sys/fs/cgroup/unified$(sed -n 's/^0:://p' /proc/self/cgroup)
  [ ! -e "$own/cgroup.controllers" ] || echo "${own%/}/kplab-$(cksum <<<"$LAB_DIR" | cut -d' ' -f1)"
}

make_cgroup() {
  local f c
  mkdir -p "$1"
  if unified; then
    for c in cpu cpuset memory pids io; do
      ! grep -qw $c "$1/../cgroup.controllers" || echo +$c >"$1/../cgroup.subtree_control"
    done
  elif [ -e "$1/cpuset.cpus" ]; then
    for f in cpus mems; do cat "$1/../cpuset.$f" >"$1/cpuset.$f"; done
  fi
}

enter_cgroup() { # NAME
  local group
  while read -r group; do
    [ -d "$group" ]
    make_cgroup "$group/$1"
    echo $BASHPID >"$group/$1/cgroup.procs"
  done <"$LAB_DIR/cgroups"
}

# Kills the members of the lab's cgroup, or of one below it, and removes it.
remove_cgroup() { # [NAME]
  local group deadline=$((SECONDS + 60))
  [ -f "$LAB_DIR/cgroups" ] || return 0
  while read -r group; do
    group=$group/${1:-}
    while [ -d "$group" ]; do
      { find "$group" -name cgroup.procs -exec cat {} + | grep -vx 0 | xargs -r kill -9; } 2>/dev/null || true
      find "$group" -depth -type d -exec rmdir {} + 2>/dev/null || sleep 0.1
      if ((SECONDS > deadline)); then echo "processes in $group do not end" >&2; return 1; fi
    done
  done <"$LAB_DIR/cgroups"
}

add_ipv6_to_lan() {
  # The probe's back ends listen on addresses that only a route makes local, which IPv6 allows only on request.
  lan sysctl -qw net.ipv6.conf.all.forwarding=1 net.ipv6.ip_nonlocal_bind=1 net.ipv6.conf.br0.accept_dad=0
  lan ip addr add fd00:77::1/64 dev br0 nodad
  lan ip route add local fd00:78::/64 dev lo
}

make_lan() {
  local family=$1 etcd_url=http://10.77.0.1:2379
  ip netns add kplab-lan
  lan ip -batch - <<IP
link set lo up
link add br0 address 02:77:00:00:00:01 type bridge mcast_snooping 0
addr add 10.77.0.1/24 dev br0
link set br0 up
route add local 10.78.0.0/16 dev lo
IP
  lan sysctl -qew net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-ip{,6}tables=0 net.ipv4.conf.{all,br0}.send_redirects=0
  [ "$family" = ipv4 ] || add_ipv6_to_lan
  [ "$family" != ipv6 ] || etcd_url='http://[fd00:77::1]:2379'
  (
    enter_cgroup etcd
    exec nsenter --net=/run/netns/kplab-lan etcd --data-dir "$LAB_DIR/etcd" --unsafe-no-fsync \
      --listen-peer-urls http://127.0.0.1:2380 --listen-client-urls "$etcd_url" --advertise-client-urls "$etcd_url"
  ) >"$LAB_DIR/etcd.log" 2>&1 </dev/null 3>&- &
  disown
}

# Descriptor 3 is the machine-wide lock, held until the lab is gone.
keep() {
  local group word=
  trap '' PIPE HUP
  down
  trap down EXIT
  trap exit TERM
  mkdir -m 700 "$LAB_DIR" "$LAB_DIR/nodes" "$LAB_DIR/shared"
  echo $$ >"$LAB_DIR/keeper"
  cgroups >"$LAB_DIR/cgroups"
  while read -r group; do
    make_cgroup "$group"
    # Timing is what the tests measure, so the cluster outweighs a compiler beside it.
    [ ! -e "$group/cpu.shares" ] || echo 4096 >"$group/cpu.shares"
    [ ! -e "$group/cpu.weight" ] || echo 400 >"$group/cpu.weight"
  done <"$LAB_DIR/cgroups"
  make_lan "${LAB_FAMILY:-ipv4}"
  echo ready
  read -r word || true
  [ "$word" = stay ] || exit 0
  exec >/dev/null 2>&1
  (enter_cgroup keeper; exec sleep inf) 3>&- &
  wait $!
}

connect_ipv4() { # NAMESPACE OCTET
  lan ip route replace "10.244.$2.0/24" via "10.77.0.$2"
  ip -n "$1" addr add "10.77.0.$2/24" dev eth0
  ip -n "$1" route add default via 10.77.0.1
}

connect_ipv6() { # NAMESPACE OCTET
  # Detecting duplicate addresses would hold up each new pod for a second.
  nsenter --net="/run/netns/$1" sysctl -qw net.ipv6.conf.all.forwarding=1 net.ipv6.conf.default.accept_dad=0
  lan ip route replace "fd00:244:0:$2::/64" via "fd00:77::$2"
  ip -n "$1" addr add "fd00:77::$2/64" dev eth0 nodad
  ip -n "$1" route add default via fd00:77::1
}

boot() {
  local node=$1 octet=$2 family=$3 ns=kplab-$1 dir=$LAB_DIR/nodes/$1 group
  enter_cgroup launchers
  while read -r group; do make_cgroup "$group/$node"; done <"$LAB_DIR/cgroups"
  ip netns add "$ns"
  lan ip -batch - <<IP
link add $node type veth peer name eth0 address 02:77:00:00:00:$(printf %02x "$octet") netns $ns
link set $node master br0 up
IP
  ip -n "$ns" link set lo up
  ip -n "$ns" link set eth0 up
  [ "$family" = ipv6 ] || connect_ipv4 "$ns" "$octet"
  [ "$family" = ipv4 ] || connect_ipv6 "$ns" "$octet"
  setsid -f nsenter --net="/run/netns/$ns" unshare -m -u -p -i -f --kill-child \
    bash "$here/node-init.sh" "$node" join_cgroup >"$dir/init.log" 2>&1 </dev/null
}

guest() {
  enter_cgroup "$1"
  lan ip route replace "10.244.$2.0/24" via "10.77.0.$2"
  exec bash "$here/guest.sh" "$@"
}

halt() {
  rm -f "$LAB_DIR/nodes/$1/init"
  remove_cgroup "$1"
  lan ip link del "$1" 2>/dev/null || true
  [ ! -e "/run/netns/kplab-$1" ] || ip netns del "kplab-$1"
}

down() {
  local ns
  rm -f "$LAB_DIR/state.json"
  remove_cgroup
  for ns in /run/netns/kplab-{lan,cp[0-9]*,w[0-9]*}; do
    [ ! -e "$ns" ] || ip netns del "${ns##*/}"
  done
  rm -rf --one-file-system "$LAB_DIR"
}

"$@"
