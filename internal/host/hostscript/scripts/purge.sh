# Removes our directories. A watchdog ends when its own has gone.
# shellcheck shell=sh disable=SC2154
rm -rf "$home" "$run"
