# Prints those of $paths (base64) that exist.
# shellcheck shell=sh disable=SC2154
for name in $paths; do
  file=$(decode "$name")
  [ ! -f "$file" ] || echo "content $name $(encode <"$file")"
done
