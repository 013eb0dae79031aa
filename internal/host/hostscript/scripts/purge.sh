# Removes our directories. A watchdog ends when its own has gone.
# Needs:  standby.sh
# Input:  none
# Output: none
# shellcheck shell=sh disable=SC2154
rm -rf "$run" && remove_standby && rm -rf "$home"
