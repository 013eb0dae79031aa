# A quick look during a handover. It also holds off the watchdog's fallback.
# Needs:  proxies.sh
# Input:  $logs, $names: set to ask for those lines
# Output: what report_proxies prints; "fired" if the fallback is installed; "log TEXT"; "name-taken"
# shellcheck shell=sh disable=SC2154
if [ -d "$run/watchdog" ]; then
  true >"$run/watchdog/beat"
  [ ! -e "$run/watchdog/fired" ] || echo fired
fi
report_proxies
if [ -n "$logs" ]; then
  # shellcheck disable=SC2012
  newest=$(ls -t "$(pod_logs)"/*_kube-proxy*/*/*.log 2>/dev/null | head -n 1)
  [ -z "$newest" ] || echo "log $(tail -n 8 "$newest" | cut -d' ' -f4- | cut -c-800 | encode)"
fi
# The kubelet lets go of a static pod's name just after it has removed the pod's cgroup.
if [ -n "$names" ]; then
  for dir in "$(pod_logs)"/*_kube-proxy*_*; do
    uid=${dir##*_}
    case $uid in *[!0-9a-f]*) continue ;; esac
    for root in /sys/fs/cgroup /sys/fs/cgroup/memory; do
      for group in "$root"/kubepods*/*pod"$uid"* "$root"/kubepods*/*/*pod"$uid"*; do
        [ ! -d "$group" ] || echo name-taken
      done
    done
  done
fi
