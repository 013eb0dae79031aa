# Says whether the kubelet can act on a change now, and whether it would notice a manifest at once.
# shellcheck shell=sh disable=SC2154
echo "now $(date +%s)"
pid=$(processes 'kubelet|hyperkube|k3s.*' | while read -r pid name; do
  if [ "$name" != hyperkube ] || grep -qa kubelet "/proc/$pid/cmdline"; then echo "$pid" && break; fi
done)
[ -n "$pid" ] && read -r _ _ state _ <"/proc/$pid/stat" || { echo 'trouble the kubelet is not running'; exit; }
case $state in [Tt]) echo "trouble the kubelet (process $pid) is frozen"; exit ;; esac
[ -d "$dir" ] || exit 0
# Until it is collected, a dead static proxy that had been restarted would hand its back-off to the same manifest.
for log in "$(pod_logs)"/kube-system_kube-proxy-*/*/[1-9]*.log; do
  [ -e "$log" ] || continue
  uid=${log%/*/*}; uid=${uid##*_}
  case $uid in *-*) continue ;; esac
  for proxy in $(proxy_pids); do ! grep -qs "$uid" "/proc/$proxy/cgroup" || continue 2; done
  echo back-off
done
# A directory made after the kubelet started is watched only after its next retry, up to 20 s later.
grep -qs "^inotify .* ino:$(printf %x "$(stat -Lc %i "$dir")") " "/proc/$pid"/fdinfo/* || echo unwatched
