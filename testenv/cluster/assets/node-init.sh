#!/bin/bash
# Process 1 of a node, in new mount, UTS, PID, IPC and network namespaces. Usage: node-init.sh NAME STAGE
# The stages are the functions join_cgroup, boot and hold_tools. The first leads to the others.
set -euo pipefail
name=$1
stage=$2
dir=$LAB_DIR/nodes/$name
root=$dir/root

# Only this process joins the node's cgroup, which then becomes the root of what it sees.
join_cgroup() {
  local group
  while read -r group; do echo 0 >"$group/$name/cgroup.procs"; done <"$LAB_DIR/cgroups"
  exec unshare -C bash "$0" "$name" boot
}

mount_disk() {
  local d
  mount --make-rprivate /
  mkdir -p "$dir"/{work,root,containerd,kubelet}
  mount -t overlay overlay -o "lowerdir=$dir/lower,upperdir=$dir/upper,workdir=$dir/work,index=off,metacopy=off" "$root"
  # containerd's own overlays cannot sit on an overlay.
  for d in containerd kubelet; do mkdir -p "$root/var/lib/$d"; mount --bind "$dir/$d" "$root/var/lib/$d"; done
  # The overlay does not reach into other file systems, where these may be.
  mkdir -p "$root"/opt/{kubernetes,lab}
  mount --bind -o ro "$LAB_CACHE" "$root/opt/kubernetes"
  mount --bind -o ro "$LAB_DIR/shared" "$root/opt/lab"
  mount -t proc proc "$root/proc"
  mount -t sysfs sysfs "$root/sys"
  # Each mount is a file system of its own, so one node's agent cannot delete another's pins.
  [ ! -d "$root/sys/fs/bpf" ] || mount -t bpf bpf "$root/sys/fs/bpf"
  mount -t tmpfs -o mode=755 tmpfs "$root/run"
}

mount_devices() {
  local d
  mount -t tmpfs -o mode=755 tmpfs "$root/dev"
  for d in null zero full random urandom tty; do touch "$root/dev/$d"; mount --bind "/dev/$d" "$root/dev/$d"; done
  mkfifo "$root/dev/kmsg"
  mkdir "$root/dev/pts" "$root/dev/shm"
  mount -t devpts -o newinstance,ptmxmode=666 devpts "$root/dev/pts"
  mount -t tmpfs tmpfs "$root/dev/shm"
  ln -s pts/ptmx "$root/dev/ptmx"
  ln -s /proc/self/fd "$root/dev/fd"
  ln -s fd/0 "$root/dev/stdin"; ln -s fd/1 "$root/dev/stdout"; ln -s fd/2 "$root/dev/stderr"
}

mount_cgroups() {
  local top=$root/sys/fs/cgroup controllers options c
  if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
    mount -t cgroup2 cgroup2 "$top"
    # A group that passes controllers on may hold no process itself.
    mkdir "$top/init"
    echo 0 >"$top/init/cgroup.procs"
    sed 's/[^ ]\+/+&/g' "$top/cgroup.controllers" >"$top/cgroup.subtree_control"
    return
  fi
  mount -t tmpfs tmpfs "$top"
  while IFS=: read -r _ controllers _; do
    options=${controllers/#name=/none,name=} controllers=${controllers#name=}
    [ -n "$controllers" ] && [ -d "/sys/fs/cgroup/$controllers" ] || continue
    mkdir "$top/$controllers"
    mount -t cgroup -o "$options" cgroup "$top/$controllers"
    for c in ${controllers//,/ }; do [ -e "$top/$c" ] || ln -s "$controllers" "$top/$c"; done
  done </proc/self/cgroup
}

# The kubelet sets these machine-wide values. It gets files of its own that already hold them.
shield_sysctls() {
  local setting key
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    key=${setting%=*}
    echo "${setting#*=}" >"/run/sysctl-${key//\//-}"
    [ ! -e "/proc/sys/$key" ] || mount --bind "/run/sysctl-${key//\//-}" "/proc/sys/$key"
  done
}

# Makes the node's disk this mount namespace's root, and writes this process's status line to a file of the machine's.
enter_root() { # FILE_NAME
  local stat old=.old-$1
  # This is still the machine's /proc, so it gives the process ID that the machine knows.
  read -r stat </proc/self/stat
  exec 8>"$dir/$1"
  cd "$root"
  mkdir -p "$old"
  pivot_root . "$old"
  cd /
  hash -r
  umount -l "/$old"
  rmdir "/$old"
  echo "$stat" >&8
  exec 8>&-
}

# Tests need curl, nft and more on a host that is meant to lack them. So they get a mount namespace of their own, which
# has the node's files but the machine's /usr. Nothing that enters through sshd or a pod sees it.
hold_tools() {
  mount --bind "$root/usr/local" /usr/local
  mount --rbind /usr "$root/usr"
  mount -o remount,bind,ro "$root/usr"
  enter_root tools
  exec sleep inf
}

boot() {
  mount_disk
  mount_devices
  mount_cgroups
  hostname "$name"
  [ "$dir/lower" -ef / ] || unshare -m setsid -f bash "$0" "$name" hold_tools
  [ ! -e "$root/etc/lab-read-only-usr" ] || mount --bind -o ro "$root/usr" "$root/usr"
  enter_root init
  mount --make-rshared /
  shield_sysctls
  exec 9<>/dev/kmsg
  [ ! -e /etc/lab-systemd ] || exec env -i PATH="$PATH" HOME=/root bash /opt/lab/systemd.sh
  exec env -i PATH="$PATH" HOME=/root sh /opt/lab/services.sh
}

"$stage"
