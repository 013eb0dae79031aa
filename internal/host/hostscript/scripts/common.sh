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

# install_file PATH MODE OWNER COMMAND ARGUMENT stores what the command prints. The kubelet ignores names that start
# with a dot, and the rename is atomic because the temporary file is on the same file system.
install_file() {
  temporary=${1%/*}/.kpmigrate.tmp
  { "$4" "$5" >"$temporary" && chown "$3" "$temporary" && chmod "$2" "$temporary" && { sync "$temporary" 2>/dev/null || :; } &&
    mv -f "$temporary" "$1"; } || { rm -f "$temporary"; fail "cannot write $1"; }
}

# withdraw takes back the fallback that the watchdog has installed.
withdraw() { rm -f "$(cat "$run/watchdog/fired")" "$run/watchdog/fired"; }
