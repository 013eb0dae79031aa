# Names our directories that exist.
# Input:  none
# Output: trace PATH
# shellcheck shell=sh disable=SC2154
for dir in "$home" "$run"; do [ ! -e "$dir" ] || echo "trace $dir"; done
