# Shared by every operation. Lines of output are "KEY VALUE..."; free text is base64.
# shellcheck shell=sh disable=SC2034,SC2154
home=/var/lib/kpmigrate
run=/run/kpmigrate
umask 077

fail() { printf '%s\n' "$*" >&2; exit 1; }
has() { command -v "$1" >/dev/null 2>&1; }
encode() { base64 | tr -d '\n'; }
decode() { printf %s "$1" | base64 -d; }
make_dir() { [ -d "$1" ] || mkdir -p "$1"; }
digest() { set -- "$(sha256sum <"$1")"; printf %s "${1%% *}"; }

# processes PATTERN prints "PID NAME" for this host's own processes, not those of a cluster nested in a pod.
processes() {
  grep -HxE "$1" /proc/[0-9]*/comm 2>/dev/null | while IFS=: read -r file name; do
    file=${file%/comm}
    # shellcheck disable=SC3013 # every sh on Linux has -ef
    if [ "$file/ns/net" -ef /proc/self/ns/net ]; then printf '%s %s\n' "${file#/proc/}" "$name"; fi
  done
}

proxy_pids() {
  processes 'kube-proxy|hyperkube' | while read -r pid name; do
    if [ "$name" = kube-proxy ] || tr '\0' '\n' <"/proc/$pid/cmdline" | grep -qxE '(.*/)?(kube-)?proxy'; then echo "$pid"; fi
  done
}

# flag NAME sets $value to the last --NAME in $args, which holds one argument a line.
flag() {
  value='' previous=''
  while IFS= read -r word; do
    case $word in "--$1="*) value=${word#*=} ;; esac
    [ "$previous" != "--$1" ] || value=$word
    previous=$word
  done <<ARGS
$args
ARGS
}

# setting KEY FILE... sets $value to the last KEY in YAML or JSON files. Starting sed would cost more than this loop.
setting() {
  key=$1 value=''; shift
  for file; do
    [ -f "$file" ] || continue
    while IFS= read -r line || [ -n "$line" ]; do
      line=${line%%#*}
      while case $line in *"$key"*:*) ;; *) false ;; esac; do
        before=${line%%"$key"*} line=${line#*"$key"}
        case ${before##*[\{,]}${line%%:*} in *[![:space:]\"]*) line=.$line; continue ;; esac # it is only part of a word
        line=${line#*:}
        line=${line#"${line%%[![:space:]\"\']*}"}
        value=${line%%[\"\',\}[:space:]]*}
      done
    done <"$file"
  done
}

# fence refuses a run that has lost the lock to a later one, and holds off other writers until this script ends.
fence() {
  make_dir "$run" || exit
  if has flock; then exec 9>>"$run/fence" && flock 9; fi
  { read -r seen_lock seen_epoch <"$run/fence"; } 2>/dev/null || seen_lock=''
  if [ "$seen_lock" = "$lock" ] && [ "$seen_epoch" -gt "$epoch" ]; then
    echo 'a later run has taken over this node' >&2
    exit 77
  fi
  [ "$seen_lock ${seen_epoch:-}" = "$lock $epoch" ] || echo "$lock $epoch" >"$run/fence" || exit
}

# install_file PATH MODE OWNER COMMAND ARGUMENT stores what the command prints. The kubelet ignores names that start
# with a dot, and the rename is atomic because the temporary file is on the same file system.
install_file() {
  temporary=${1%/*}/.kpmigrate.tmp
  { "$4" "$5" >"$temporary" && chown "$3" "$temporary" && chmod "$2" "$temporary" && { sync "$temporary" 2>/dev/null || :; } &&
    mv -f "$temporary" "$1"; } || { rm -f "$temporary"; fail "cannot write $1"; }
}

# withdraw takes back the fallback that the watchdog has installed.
withdraw() { rm -f "$(cat "$run/watchdog/fired")" "$run/watchdog/fired"; }
