# Disarms the watchdog, and removes our files for every proxy but those in $keep.
# shellcheck shell=sh disable=SC2154
remove() { [ ! -e "$1" ] || { rm -rf "$1" && echo changed; } || exit; }
remove "$run/watchdog"
for dir in "$home"/proxy/*; do
  case " $keep " in *" ${dir##*/} "*) ;; *) remove "$dir" ;; esac
done
[ -n "$keep" ] || remove "$home/credential"
rmdir "$home/proxy" 2>/dev/null
rmdir "$home" 2>/dev/null || :
