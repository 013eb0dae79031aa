# The functions that every script has.
# Input:  none
# Output: none
# shellcheck shell=sh disable=SC2034

home=/var/lib/kpmigrate
run=/run/kpmigrate
umask 077

# k3s, RKE2 and k0s bring a containerd of their own, which crictl and ctr do not look for.
PATH=$PATH:/var/lib/rancher/rke2/bin
for socket in /run/k3s/containerd/containerd.sock /run/k0s/containerd.sock; do
  if [ -S $socket ]; then
    export CONTAINERD_ADDRESS=$socket CONTAINER_RUNTIME_ENDPOINT=unix://$socket
  fi
done

fail() {
  printf '%s\n' "$*" >&2
  exit 1
}

has() { command -v "$1" >/dev/null 2>&1; }

# need PROGRAM... ends the script unless the host has them all. Without grep, say, a host would seem to run no proxy.
need() {
  lacking=''
  for program; do
    has "$program" || lacking="$lacking $program"
  done
  [ -z "$lacking" ] || fail "the host lacks programs that kpmigrate needs:$lacking"
}

# find_interpreter sets $interpreter to perl or python3, whichever can open a socket, and fails if neither can.
# It tries them only once in a shell. The socket (AF_INET, SOCK_DGRAM) is connected to nothing.
find_interpreter() {
  if [ -z "${interpreter+known}" ]; then
    if has perl && perl -e 'socket(S, 2, 2, 0) or exit 1' 2>/dev/null; then
      interpreter=perl
    elif has python3 && python3 -ISc 'import _socket; _socket.socket(2, 2)' 2>/dev/null; then
      interpreter=python3
    else
      interpreter=''
    fi
  fi
  [ -n "$interpreter" ]
}

encode() { base64 | tr -d '\n'; }
decode() { printf %s "$1" | base64 -d; }
make_dir() { [ -d "$1" ] || mkdir -p "$1"; }

# digest FILE prints its SHA-256.
digest() {
  set -- "$(sha256sum <"$1")"
  printf %s "${1%% *}"
}

# install_file PATH MODE OWNER COMMAND ARGUMENT stores what the command prints. The kubelet ignores names that start
# with a dot, and the rename is atomic because the temporary file is on the same file system.
install_file() {
  temporary=${1%/*}/.kpmigrate.tmp
  if "$4" "$5" >"$temporary" && chown "$3" "$temporary" && chmod "$2" "$temporary"; then
    sync "$temporary" 2>/dev/null # not every sync takes a file
    mv -f "$temporary" "$1" && return
  fi
  rm -f "$temporary"
  fail "cannot write $1"
}
