# Goes before a run's scripts. It refuses a run that has lost the lock to a later one, and holds off other writers until
# the script ends.
# Input:  $lock, which tells one cluster's lock from another; $epoch, of this holding
# Output: none. It exits with 77 if a later run has been here.
# shellcheck shell=sh disable=SC2154
fence=/run/kpmigrate/fence
umask 077
[ -e $fence ] || mkdir -p "${fence%/*}" || exit
if command -v flock >/dev/null 2>&1; then exec 9>>$fence && flock 9; fi
{ read -r seen_lock seen_epoch <$fence; } 2>/dev/null || seen_lock=''
if [ "$seen_lock" = "$lock" ] && [ "$seen_epoch" -gt "$epoch" ]; then
  echo 'a later run has taken over this node' >&2
  exit 77
fi
[ "$seen_lock ${seen_epoch:-}" = "$lock $epoch" ] || echo "$lock $epoch" >$fence || exit
