# Takes back a fallback that the watchdog installed while the run was held up. The watchdog stays armed.
# shellcheck shell=sh disable=SC2154
[ -e "$run/watchdog/fired" ] || exit 0
withdraw && echo changed
