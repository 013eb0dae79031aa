# Says whether the kubelet can act on a change now, and whether it would notice a manifest at once.
# Needs:  proxies.sh, backoff.sh
# Input:  $dir: the manifest directory, or nothing if no static pod is to start
# Output: "now SECONDS"; "trouble TEXT"; "back-off"; "unwatched"
# shellcheck shell=sh disable=SC2154
echo "now $(date +%s)"
pid=$(processes 'kubelet|k3s.*' | head -n 1)
pid=${pid%% *}
if [ -z "$pid" ] || ! read -r _ _ state _ <"/proc/$pid/stat"; then
  echo 'trouble the kubelet is not running'
  exit
fi
if [ "$state" = T ] || [ "$state" = t ]; then
  echo "trouble the kubelet (process $pid) is frozen"
  exit
fi
[ -d "$dir" ] || exit 0
[ -z "$(dead_containers)" ] || echo back-off
# A directory made after the kubelet started is watched only after its next retry, up to 20 s later.
grep -qs "^inotify .* ino:$(printf %x "$(stat -Lc %i "$dir")") " "/proc/$pid"/fdinfo/* || echo unwatched
