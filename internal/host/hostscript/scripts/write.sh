# Brings files to their wanted content. A file that is neither as expected nor as wanted is reported and left alone.
# Input:  $files, each line PATH MODE OWNER BEFORE AFTER BACKUP CONTENT. BEFORE and AFTER are digests or "absent", and
#         BEFORE may be "any". PATH and CONTENT are base64.
# Output: changed, drift PATH_BASE64
# shellcheck shell=sh disable=SC2154
change() {
  path=$(decode "$1") mode=$2 owner=$3 before=$4 after=$5 backup=$6 content=${7-}
  now=absent
  [ ! -e "$path" ] || now=$(digest "$path")
  if [ "$now" = "$after" ]; then
    [ "$now" = absent ] || [ "$(stat -Lc '%a %u:%g' "$path")" = "$mode $owner" ] ||
      { chown "$owner" "$path" && chmod "$mode" "$path" && echo changed; } || exit
    return
  fi
  if [ "$before" != any ] && [ "$now" != "$before" ]; then
    echo "drift $(printf %s "$path" | encode)"
    exit
  fi
  if [ "$backup" = true ] && [ "$now" != absent ]; then
    { mkdir -p "$home/backup/v1/$now" && (install_file "$home/backup/v1/$now/${path##*/}" 600 0:0 cat "$path"); } ||
      { rmdir "$home/backup/v1/$now" "$home/backup/v1" "$home/backup" "$home" 2>/dev/null; exit 1; }
  fi
  if [ "$after" = absent ]; then
    rm -f "$path" || exit
  else
    # Only the top directory is closed, so that a container that is not root can read the ones mounted into it.
    case $path in "$home"/*) make_dir "$home" || exit ;; esac
    (umask 022 && make_dir "${path%/*}") || exit
    install_file "$path" "$mode" "$owner" decode "$content"
  fi
  echo changed
}

# The shell's read would ask the kernel for each byte.
IFS='
'
for line in $files; do
  unset IFS
  change $line
done

# Under SELinux, a container that is not privileged reads only what is labelled for containers.
if has selinuxenabled && selinuxenabled; then
  for dir in "$home/proxy" "$home/credential"; do
    [ ! -d "$dir" ] || chcon -R -t container_file_t "$dir" 2>/dev/null || : # a policy without that type confines no container
  done
fi
