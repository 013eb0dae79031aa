# Starts the watchdog: if no proxy runs and the run has gone quiet for $quiet seconds, it installs the fallback.
# shellcheck shell=sh disable=SC2154
dir=$run/watchdog
# An earlier watchdog ends when it sees another id. If it has fired, that stays on record for withdraw.
mkdir -p "$dir" && decode "$content" >"$dir/fallback" || exit
echo "$id" >"$dir/id"
mine() { read -r current <"$dir/id" && [ "$current" = "$id" ]; }
(
  trap '' HUP
  silent=0
  while sleep 1 && mine && [ $((lifetime -= 1)) -gt 0 ]; do
    if [ -e "$dir/beat" ] || [ -n "$(proxy_pids)" ]; then
      rm -f "$dir/beat"
      silent=0
    elif [ $((silent += 1)) -ge "$quiet" ] && mine; then
      printf %s "$path" >"$dir/fired"
      # Writing it again would restart a fallback that is merely slow to start.
      [ "$(digest "$path")" = "$(digest "$dir/fallback")" ] || (install_file "$path" "$mode" "$owner" <"$dir/fallback")
    fi
  done
  ! mine || rm -rf "$dir"
) </dev/null >/dev/null 2>&1 9>&- &
echo changed
