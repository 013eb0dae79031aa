#!/bin/bash
# Puts Calico's programs, and the tools that Felix calls, where its container finds them.
# Usage: calico-files.sh CALICO_DIR OUT_DIR
set -euo pipefail
from=$1 out=$2
mkdir -p "$out"/{bin,lib}
cp -rL "$from/bpf" "$out/"
cp -L "$from/calico-node" "$from/calico" "$(command -v ip)" "$(command -v tc)" "$(command -v bpftool)" "$out/bin/"
{ ldd "$out"/bin/* || true; } | awk '$2 == "=>" && $3 ~ /^\// { print $3 }' | sort -u | xargs cp -L -t "$out/lib"
for backend in nft legacy; do
  for tool in ip{,6}tables-"$backend"{,-save,-restore}; do ln -sf "/usr/sbin/xtables-$backend-multi" "$out/bin/$tool"; done
done
cp "$(dirname "$0")/calico-node.sh" "$out/"
