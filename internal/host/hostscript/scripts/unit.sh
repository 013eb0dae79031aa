# shellcheck shell=sh disable=SC2154
"unit_$turn" "$unit"
