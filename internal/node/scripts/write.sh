# Brings files to their wanted content. Each line of $files is PATH MODE OWNER BEFORE AFTER BACKUP CONTENT, where
# BEFORE and AFTER are digests, "absent" or (BEFORE only) "any". A file at neither is reported and left alone.
# shellcheck shell=sh disable=SC2154
while read -r path mode owner before after backup content; do
  [ -n "$path" ] || continue
  path=$(decode "$path")
  now=absent
  [ ! -e "$path" ] || now=$(digest "$path")
  if [ "$now" = "$after" ]; then
    [ "$now" = absent ] || [ "$(stat -Lc '%a %u:%g' "$path")" = "$mode $owner" ] ||
      { chown "$owner" "$path" && chmod "$mode" "$path" && echo changed; } || exit
    continue
  fi
  if [ "$before" != any ] && [ "$now" != "$before" ]; then
    echo "drift $(printf %s "$path" | encode)"
    exit
  fi
  if [ "$backup" = true ] && [ "$now" != absent ]; then
    { mkdir -p "$home/backup/v1/$now" && (install_file "$home/backup/v1/$now/${path##*/}" 600 0:0 <"$path"); } ||
      { rmdir "$home/backup/v1/$now" "$home/backup/v1" "$home/backup" "$home" 2>/dev/null; exit 1; }
  fi
  if [ "$after" = absent ]; then
    rm -f "$path" || exit
  else
    # Only the top directory is closed, so that a container that is not root can read the ones mounted into it.
    case $path in "$home"/*) mkdir -p "$home" || exit ;; esac
    (umask 022 && mkdir -p "${path%/*}") || exit
    decode "$content" | install_file "$path" "$mode" "$owner" || exit
  fi
  echo changed
done <<FILES
$files
FILES
