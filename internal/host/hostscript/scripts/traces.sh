# Names our directories that exist.
# shellcheck shell=sh disable=SC2154
for dir in "$home" "$run"; do [ ! -e "$dir" ] || echo "trace $dir"; done
