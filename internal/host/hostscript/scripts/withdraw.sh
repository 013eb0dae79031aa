# Takes back a fallback that the watchdog installed while the run was held up. The watchdog stays armed.
# Needs:  units.sh
# Input:  none
# Output: changed
# shellcheck shell=sh disable=SC2154
[ -e "$run/watchdog/fired" ] || exit 0
withdraw && echo changed
