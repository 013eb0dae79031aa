# Prints those of some files that exist.
# Input:  $paths, each in base64
# Output: content PATH_BASE64 BASE64
# shellcheck shell=sh disable=SC2154
for name in $paths; do
  file=$(decode "$name")
  [ ! -f "$file" ] || echo "content $name $(encode <"$file")"
done
