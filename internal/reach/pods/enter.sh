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
exec env -i HOME=/root PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
  nsenter --target 1 --mount --uts --ipc /bin/sh -c "$leave" - "$1"
