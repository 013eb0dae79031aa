# Starts the watchdog, a detached shell that looks after the node when the run no longer does. An earlier one ends when
# it sees the new $id. What that one has done stays on record.
# Needs:  proxies.sh, units.sh, backoff.sh, standby.sh, session.sh
# Input:  $id
#         $path $mode $owner $content: the fallback manifest, if there is one; $unit: a unit to start in its place
#         $replaces: the new proxy's manifest, which would hide the fallback
#         $standby: the path of the stand-by, if there is to be one
#         $rules: a script that takes our rules out of the kernel, if we load any
#         $quiet $rules_quiet $sync_quiet $script_time $lifetime: seconds; watchdog.go explains each
# Output: "no-standby REASON"
# Files in $dir: beat and alive come from the run; fired and rules-withdrawn tell it what the watchdog has done.
# shellcheck shell=sh disable=SC2154
dir=$run/watchdog
mkdir -p "$dir" && decode "$content" >"$dir/fallback" || exit
if [ -n "$rules" ]; then
  decode "$rules" >"$dir/rules" || exit
fi
echo "$id" >"$dir/id"
rm -f "$dir/rules-withdrawn"
first_pids=$(proxy_pids)

is_current() { read -r current <"$dir/id" && [ "$current" = "$id" ]; }

# rest lasts a second, and up to eight where a round takes long. On such a node a live run's pulses are far apart too, and
# a fallback would take the CPU from the proxy that is starting. It sets $pause.
rest() {
  read -r now _ </proc/uptime
  now=${now%.*}${now#*.}
  pause=$((1 + (now - ${due:-$now}) / 20))
  [ $pause -le 8 ] || pause=8
  [ $pause -ge 1 ] || pause=1
  due=$((now + 100 * pause))
  sleep $pause
}

# A run's script holds the fence's lock, and its pulses wait behind it. Copying the rules of 10,000 Services takes long.
script_runs() { has flock && [ -e "$run/fence" ] && ! flock -n "$run/fence" true; }

# listen counts the seconds since the run was last heard in $unheard, and the rounds without a proxy or a beat in $unserved.
listen() {
  unserved=$((unserved + 1))
  if [ -e "$dir/beat" ] || [ -n "$pids" ]; then
    unserved=0
  fi
  if [ -e "$dir/beat" ] || [ -e "$dir/alive" ]; then
    rm -f "$dir/beat" "$dir/alive"
    unheard=0 behind_script=0 rules_out=''
  elif [ $behind_script -lt "$script_time" ] && script_runs; then
    behind_script=$((behind_script + pause))
  else
    unheard=$((unheard + pause))
  fi
}

# A static pod's UID is a bare hash, where the API server's are UUIDs.
daemon_runs() {
  for pid in $pids; do
    if grep -qsE 'pod[0-9a-f]{8}[-_]' "/proc/$pid/cgroup"; then return 0; fi
  done
  return 1
}

new_proxy_runs() { [ -n "$pids" ] && [ "$pids" != "$first_pids" ]; }

# never_synced holds for a proxy that serves metrics, and shows no sync in them. It may be older than this watchdog, which
# a put-back starts anew while the failed proxy still runs.
never_synced() {
  report=$(report_proxies)
  printf %s "$report" | grep -q kubernetes_build_info && ! printf %s "$report" | grep -q 'last_timestamp_seconds.* [1-9]'
}

start_fallback() {
  [ -n "$unit$path" ] && is_current || return
  printf %s "${unit:-$path}" >"$dir/fired"
  if [ -n "$unit" ]; then
    unit_on "$unit"
    return
  fi
  # Writing it again would restart a fallback that is merely slow to start.
  [ "$(digest "$path")" != "$(digest "$dir/fallback")" ] || return 0
  [ -z "$replaces" ] || rm -f "$replaces"
  remove_dead_containers
  (install_file "$path" "$mode" "$owner" cat "$dir/fallback")
}

# A proxy that has started since we armed has a manifest or a label, and would come back after a boot by itself. The
# stand-by is written through its open file, so that it cannot be made anew after tidy.sh has removed it.
fill_standby() { cat "$dir/fallback" >/proc/self/fd/8 && sync /proc/self/fd/8; }
keep_standby() {
  if new_proxy_runs; then
    [ ! -s /proc/self/fd/8 ] || { true >/proc/self/fd/8 && sync /proc/self/fd/8; }
  else
    [ -s /proc/self/fd/8 ] || fill_standby
  fi
}

has_rules() { [ -e "$dir/rules" ] && [ -z "$rules_out" ]; }

one_round() {
  pids=$(proxy_pids)
  listen
  if [ $unserved -ge "$quiet" ]; then
    start_fallback
  elif [ -e "$dir/fired" ]; then
    # The DaemonSet's pod has arrived after all.
    if [ -z "$judged" ] && daemon_runs; then withdraw; fi
  elif [ $unheard -ge "$sync_quiet" ] && [ -z "$judged" ] && never_synced; then
    judged=yes
    start_fallback
  fi
  if [ $unheard -ge "$rules_quiet" ] && has_rules; then
    touch "$dir/rules-withdrawn"
    sh "$dir/rules" && rules_out=yes
  fi
  [ -z "$standby_file" ] || keep_standby
}

watch_node() {
  trap '' HUP
  unserved=0 unheard=0 behind_script=0 judged='' rules_out=''
  while rest; is_current; do
    one_round
    if [ $unheard -ge "$lifetime" ] && ! has_rules; then
      remove_standby
      rm -rf "$dir"
    fi
  done
}

remove_standby || exit
standby_file='' # what keep_standby writes to
if [ -n "$unit" ]; then
  echo "$unit" >"$dir/fallback"
  problem=$(place_unit_standby 2>&1) && standby_file=$standby_unit
elif [ -n "$standby" ]; then
  problem=$(place_standby "$standby" "$mode" "$owner" 2>&1) && standby_file=${standby%/*}/.kpmigrate-standby
fi
if [ -n "$standby_file" ]; then
  {
    fill_standby 2>/dev/null # not every sync takes a file
    (watch_node) </dev/null >/dev/null 2>&1 9>&- &
  } 8>>"$standby_file"
else
  if [ -n "$unit$standby" ]; then
    echo "no-standby $(printf %s "${problem:-the kubelet does not see the mounts of this host}" | encode)"
    remove_standby
  fi
  (watch_node) </dev/null >/dev/null 2>&1 9>&- &
fi

outlive_session watchdog $!
