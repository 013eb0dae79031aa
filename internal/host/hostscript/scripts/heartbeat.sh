# Tells the watchdog that the run is alive.
# Input:  $signal: "alive", or "beat", which also holds off the fallback
# Output: "rules-withdrawn" if the watchdog has taken our rules out
# shellcheck shell=sh disable=SC2154
[ -d "$run/watchdog" ] || exit 0
true >"$run/watchdog/$signal"
[ ! -e "$run/watchdog/rules-withdrawn" ] || echo rules-withdrawn
