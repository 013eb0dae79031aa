# Brings files to their wanted content. Each line of $files is PATH MODE OWNER BEFORE AFTER BACKUP CONTENT, where
# BEFORE and AFTER are digests, "absent" or (BEFORE only) "any". A file at neither is reported and left alone.
# shellcheck shell=sh disable=SC2154
while read -r path mode owner before after backup content; do
  path=$(decode "$path")
  now=absent
  [ ! -e "$path" ] || now=$(digest "$path")
  [ "$now" != "$after" ] || continue
  if [ "$before" != any ] && [ "$now" != "$before" ]; then
    echo "drift $(printf %s "$path" | encode)"
    exit
  fi
  if [ "$backup" = true ] && [ "$now" != absent ]; then
    saved=$home/backup/v1/$now
    mkdir -p "$saved" && install_file "$saved/${path##*/}" 600 0:0 <"$path" || exit
  fi
  if [ "$after" = absent ]; then
    rm -f "$path" || exit
  else
    # Only the top directory is closed, so that a container that is not root can read the ones mounted into it.
    case $path in "$home"/*) mkdir -p "$home" || exit ;; esac
    (umask 022 && mkdir -p "${path%/*}") || exit
    decode "$content" | install_file "$path" "$mode" "$owner" || exit
    # The original is back in place, so its copy has done its job.
    if [ -d "$home/backup/v1/$after" ]; then
      rm -rf "$home/backup/v1/$after"
      rmdir "$home/backup/v1" "$home/backup" "$home" 2>/dev/null
    fi
  fi
  echo changed
done <<FILES
$files
FILES
