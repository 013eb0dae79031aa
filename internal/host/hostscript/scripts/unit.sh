# Switches the unit of a proxy.
# Input:  $unit; $turn, "on" or "off"
# Output: changed
# shellcheck shell=sh disable=SC2154
"unit_$turn" "$unit"
