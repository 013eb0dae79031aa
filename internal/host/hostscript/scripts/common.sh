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

# install_file PATH MODE OWNER COMMAND ARGUMENT stores what the command prints. The kubelet ignores names that start
# with a dot, and the rename is atomic because the temporary file is on the same file system.
install_file() {
  temporary=${1%/*}/.kpmigrate.tmp
  { "$4" "$5" >"$temporary" && chown "$3" "$temporary" && chmod "$2" "$temporary" && { sync "$temporary" 2>/dev/null || :; } &&
    mv -f "$temporary" "$1"; } || { rm -f "$temporary"; fail "cannot write $1"; }
}
