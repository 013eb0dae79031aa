# Makes a directory that everyone may read.
# Input:  $dir
# Output: changed
# shellcheck shell=sh disable=SC2154
[ -d "$dir" ] || { (umask 022 && mkdir -p "$dir") && echo changed; }
