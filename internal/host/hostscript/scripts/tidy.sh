# Disarms the watchdog and the lifeline, and removes the files of ours that the node no longer needs.
# Needs:  standby.sh
# Input:  $keep: the specs whose files stay; $restored: the digests of the backups that go
# Output: "changed"
# shellcheck shell=sh disable=SC2154
remove() {
  [ -e "$1" ] || return 0
  rm -rf "$1" || exit
  echo changed
}
remove "$run/watchdog"
remove "$run/lifeline"
if [ -e "$standby_record" ]; then
  remove_standby || exit
  echo changed
fi
for dir in "$home"/proxy/*; do
  case " $keep " in
    *" ${dir##*/} "*) ;;
    *) remove "$dir" ;;
  esac
done
[ -n "$keep" ] || remove "$home/credential"
for digest in $restored; do
  remove "$home/backup/v1/$digest"
done
rmdir "$home/proxy" "$home/backup/v1" "$home/backup" "$home" 2>/dev/null || :
