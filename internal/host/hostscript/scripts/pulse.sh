# A quick look during a handover. It also tells the watchdog that the run is alive.
# shellcheck shell=sh disable=SC2154
if [ -d "$run/watchdog" ]; then
  : >"$run/watchdog/beat"
  [ ! -e "$run/watchdog/fired" ] || echo fired
fi
report_proxies
if [ -n "$logs" ]; then
  # shellcheck disable=SC2012
  newest=$(ls -t "$(pod_logs)"/*_kube-proxy*/*/*.log 2>/dev/null | head -n 1)
  [ -z "$newest" ] || echo "log $(tail -n 8 "$newest" | cut -d' ' -f4- | cut -c-800 | encode)"
fi
