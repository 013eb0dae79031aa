#!/bin/bash
# Builds the cluster's images as docker archives from local binaries, so that no registry is needed.
# Usage: images.sh VERSION BIN_DIR OUT_DIR COREDNS
set -euo pipefail
version=$1 bin=$2 out=$3.partial
work=$out/work root=$out/work/root
rm -rf "$out"
mkdir -p "$work"

fresh() {
  rm -rf "$root"
  mkdir -p "$root"/{usr/local/bin,usr/sbin,bin,etc,tmp,lib64,var/log}
  # Position-independent Kubernetes binaries need the loader although ldd calls them static.
  cp -L /lib64/ld-linux-x86-64.so.2 "$root/lib64/"
}
libs() { { ldd "$@" 2>/dev/null || true; } | { grep -o '/[^ :]*\.so[^ :]* (' || true; } | cut -d' ' -f1 | sort -u | xargs -r cp -L --parents -t "$root"; }
add() { cp -L "$1" "$root/$2"; libs "$1"; }

pack() { # NAME CMD_JSON TAG...
  local name=$1 cmd=$2; shift 2
  tar -C "$root" -cf "$work/layer.tar" .
  jq -n --arg id "sha256:$(sha256sum <"$work/layer.tar" | cut -d' ' -f1)" --argjson cmd "$cmd" \
    '{architecture:"amd64",os:"linux",config:{Env:["PATH=/usr/local/bin:/usr/sbin:/bin"],Cmd:$cmd},rootfs:{type:"layers",diff_ids:[$id]}}' >"$work/config.json"
  jq -n '[{Config:"config.json",RepoTags:$ARGS.positional,Layers:["layer.tar"]}]' --args "$@" >"$work/manifest.json"
  tar -C "$work" -cf "$out/$name.tar" layer.tar config.json manifest.json
}

for c in kube-apiserver kube-controller-manager kube-scheduler; do
  fresh; add "$bin/$c" usr/local/bin; pack "$c" "[\"$c\"]" "registry.k8s.io/$c:v$version"
done

fresh; add "$4" usr/local/bin; pack coredns '["coredns"]' example.test/coredns:1

fresh
add /bin/busybox bin
for applet in $(busybox --list); do [ -e "$root/bin/$applet" ] || ln -s busybox "$root/bin/$applet"; done
# kubeadm's upgrade checks the cluster with a Job that runs `/pause -v`.
cat >"$root/pause" <<'PAUSE'
#!/bin/sh
[ "$1" = -v ] || exec sleep inf
PAUSE
chmod +x "$root/pause"
pack busybox '["sleep","inf"]' registry.k8s.io/pause:{3.9,3.10,3.10.1} example.test/busybox:1

add "$bin/kube-proxy" usr/local/bin
add "$bin/kube-log-runner" go-runner # the same program under its other name
for tool in xtables-nft-multi xtables-legacy-multi nft conntrack ipset; do add "/usr/sbin/$tool" usr/sbin; done
mkdir -p "$root/usr/lib/x86_64-linux-gnu"
cp -a /usr/lib/x86_64-linux-gnu/xtables "$root/usr/lib/x86_64-linux-gnu/"
libs /usr/lib/x86_64-linux-gnu/xtables/*.so
cp /etc/protocols "$root/etc/"
# Like the official image, follow the back end in which the kubelet left its hint chain.
cat >"$root/usr/sbin/iptables-wrapper" <<'WRAPPER'
#!/bin/sh
mode=nft
if grep -qs mangle /proc/net/ip_tables_names &&
  xtables-legacy-multi iptables-save -t mangle | grep -q KUBE-IPTABLES-HINT; then mode=legacy; fi
exec "xtables-$mode-multi" "${0##*/}" "$@"
WRAPPER
chmod +x "$root/usr/sbin/iptables-wrapper"
for tool in ip{,6}tables{,-save,-restore}; do ln -s iptables-wrapper "$root/usr/sbin/$tool"; done
pack kube-proxy '["kube-proxy"]' "registry.k8s.io/kube-proxy:v$version"

rm -rf "$work"
mv "$out" "$3"
