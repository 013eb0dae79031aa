# Takes back a fallback that the watchdog installed while the run was held up. The watchdog stays armed.
# shellcheck shell=sh disable=SC2154
dir=$run/watchdog
[ -e "$dir/fired" ] || exit 0
rm -f "$(cat "$dir/fired")" "$dir/fired" && echo changed
