# Starts the watchdog: if no proxy runs and the run has gone quiet for $quiet seconds, it installs the fallback,
# or starts $unit.
# It takes that back if a DaemonSet's pod arrives after all.
# shellcheck shell=sh disable=SC2154
dir=$run/watchdog
# An earlier watchdog ends when it sees another id. If it has fired, that stays on record for withdraw.
mkdir -p "$dir" && decode "$content" >"$dir/fallback" || exit
echo "$id" >"$dir/id"
mine() { read -r current <"$dir/id" && [ "$current" = "$id" ]; }
# A static pod's UID is a bare hash, where the API server's are UUIDs.
daemon_runs() {
  for pid in $(proxy_pids); do ! grep -qsE 'pod[0-9a-f]{8}[-_]' "/proc/$pid/cgroup" || return 0; done
  return 1
}
# rest lasts a second, and up to eight where a round takes long. On such a node a live run's pulses are far apart too, and
# a fallback would take the CPU from the proxy that is starting.
rest() {
  read -r now _ </proc/uptime
  now=${now%.*}${now#*.}
  pause=$((1 + (now - ${due:-$now}) / 20))
  [ $pause -le 8 ] || pause=8
  [ $pause -ge 1 ] || pause=1
  due=$((now + 100 * pause))
  sleep $pause
}
(
  trap '' HUP
  silent=0
  while { rest; mine; } && [ $((lifetime -= pause)) -gt 0 ]; do
    if [ -e "$dir/fired" ] && daemon_runs; then withdraw; fi
    if [ -e "$dir/beat" ] || [ -n "$(proxy_pids)" ]; then
      rm -f "$dir/beat"
      silent=0
    elif [ $((silent += 1)) -ge "$quiet" ] && mine; then
      printf %s "${unit:-$path}" >"$dir/fired"
      if [ -n "$unit" ]; then unit_on "$unit"; continue; fi
      # Writing it again would restart a fallback that is merely slow to start.
      [ "$(digest "$path")" = "$(digest "$dir/fallback")" ] || (install_file "$path" "$mode" "$owner" cat "$dir/fallback")
    fi
  done
  ! mine || rm -rf "$dir"
) </dev/null >/dev/null 2>&1 9>&- &

# logind may kill all that a session leaves behind, so the watchdog moves to a scope of its own.
leave_session() {
  scope=kpmigrate-watchdog-$1.scope tries=50
  busctl call org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager StartTransientUnit \
    'ssa(sv)a(sa(sv))' "$scope" fail 1 PIDs au 1 "$1" 0 || return
  until grep -qF "$scope" "/proc/$1/cgroup"; do [ $((tries -= 1)) -gt 0 ] && sleep 0.1 || return; done
}
if [ -d /run/systemd/system ] && ! leave_session $! >/dev/null 2>&1; then
  case $(busctl get-property org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager KillUserProcesses 2>&1) in
    'b true') fail 'systemd gave the watchdog no scope of its own, so logind would kill it with this session' ;;
  esac
fi
echo changed
