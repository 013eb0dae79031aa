# Runs the command line $1 on the host, as a login would. The pod already shares its processes and network.
# shellcheck shell=sh
PATH=/host-bin:/usr/bin
echo $$ >/dev/kpmigrate
command -v nsenter >/dev/null || { echo 'the host has no nsenter: install util-linux' >&2; exit 1; }

# All in the pod's cgroup is killed with the pod, and the watchdog must outlive it. The cgroup of process 1 is the one
# that can always hold processes.
leave='
  left=
  while IFS=: read -r _ controllers path; do
    for hierarchy in "${controllers#name=}" "${controllers:-unified}"; do
      procs=/sys/fs/cgroup/$hierarchy$path/cgroup.procs
      [ -e "$procs" ] && echo $$ >"$procs" && left=yes && break
    done
  done </proc/1/cgroup 2>/dev/null
  [ -n "$left" ] || { echo "cannot leave the cgroup of the pod" >&2; exit 1; }
  echo 0 >/proc/self/oom_score_adj
  exec /bin/sh -c "exec $1"
'
# A sign of life, since a tunnel between the API server and the kubelet can fail without closing the stream.
while sleep 2 && kill -0 $$ 2>/dev/null && printf '\036' >&2; do :; done </dev/null >/dev/null &

# The shell reads its scripts through a cat that stays in the pod, and so ends with the pod. containerd 2 neither kills
# a process that has left the pod's cgroup nor closes its input.
relay=/dev/kpmigrate-$$
mkfifo -m 600 "$relay" || exit
exec 3<&0
cat <&3 >"$relay" 2>/dev/null &
exec <"$relay" 3<&-

# Docker gives even a privileged container its own cgroup namespace on cgroup v2, from which the host's cgroups are out of reach.
cgroup_namespace=
# shellcheck disable=SC3013 # every host's sh has -ef
if [ -e /proc/1/ns/cgroup ] && ! [ /proc/1/ns/cgroup -ef /proc/self/ns/cgroup ]; then
  cgroup_namespace=-C
fi
exec env -i HOME=/root PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
  nsenter -t 1 -m -u -i $cgroup_namespace /bin/sh -c "$leave" - "$1"
