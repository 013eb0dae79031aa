# Disarms the watchdog, and removes our files for every proxy but those in $keep, and the backups of $restored.
# shellcheck shell=sh disable=SC2154
remove() { [ ! -e "$1" ] || { rm -rf "$1" && echo changed; } || exit; }
remove "$run/watchdog"
for dir in "$home"/proxy/*; do
  case " $keep " in *" ${dir##*/} "*) ;; *) remove "$dir" ;; esac
done
[ -n "$keep" ] || remove "$home/credential"
for digest in $restored; do remove "$home/backup/v1/$digest"; done
rmdir "$home/proxy" "$home/backup/v1" "$home/backup" "$home" 2>/dev/null || :
