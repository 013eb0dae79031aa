#!/bin/bash
# Builds the cluster's images as docker archives from local binaries, so that no registry is needed.
# Usage: images.sh VERSION BIN_DIR OUT_DIR COREDNS IPTABLES_WRAPPER
set -euo pipefail
version=$1
bin=$2
final=$3
coredns=$4
wrapper=$5
out=$final.partial
work=$out/work
root=$work/root

start_image() {
  rm -rf "$root"
  mkdir -p "$root"/{bin,etc,lib64,run,tmp,usr/local/bin,usr/sbin,var/log}
  # Position-independent Kubernetes binaries need the loader although ldd calls them static.
  cp -L /lib64/ld-linux-x86-64.so.2 "$root/lib64/"
}

add_libraries_of() { # FILE...
  # ldd fails for a static program, which needs none.
  { ldd "$@" 2>/dev/null || true; } | awk '$2 == "=>" && $3 ~ /^\// {print $3}' | sort -u | xargs -r cp -L --parents -t "$root"
}

add_program() { # FILE DESTINATION
  cp -L "$1" "$root/$2"
  add_libraries_of "$1"
}

add_busybox() {
  local applet
  add_program /bin/busybox bin
  for applet in $(busybox --list); do
    [ -e "$root/bin/$applet" ] || ln -s busybox "$root/bin/$applet"
  done
}

# As in kubernetes/release's images/build/distroless-iptables: iptables in both back ends, ipset, kmod and nft.
# At its first call the wrapper links iptables to the back end in which the kubelet left its hint chain.
add_netfilter_tools() {
  local tool backend verb family
  for tool in xtables-nft-multi xtables-legacy-multi nft ipset; do add_program "/usr/sbin/$tool" usr/sbin; done
  add_program /bin/kmod bin
  ln -s /bin/kmod "$root/usr/sbin/modprobe"
  cp -a --parents /usr/lib/x86_64-linux-gnu/xtables /etc/protocols "$root"
  add_libraries_of /usr/lib/x86_64-linux-gnu/xtables/*.so
  add_program "$wrapper" usr/sbin/iptables-wrapper
  for family in iptables ip6tables; do
    for verb in '' -save -restore; do
      ln -s /usr/sbin/iptables-wrapper "$root/usr/sbin/$family$verb"
      for backend in nft legacy; do ln -s "xtables-$backend-multi" "$root/usr/sbin/$family-$backend$verb"; done
    done
  done
}

pack() { # NAME CMD_JSON TAG...
  local name=$1 cmd=$2 digest
  shift 2
  tar -C "$root" -cf "$work/layer.tar" .
  digest=$(sha256sum <"$work/layer.tar" | cut -d' ' -f1)
  jq -n --arg layer "sha256:$digest" --argjson cmd "$cmd" '{
    architecture: "amd64",
    os: "linux",
    config: {Env: ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"], Cmd: $cmd},
    rootfs: {type: "layers", diff_ids: [$layer]}
  }' >"$work/config.json"
  jq -n '[{Config: "config.json", RepoTags: $ARGS.positional, Layers: ["layer.tar"]}]' --args "$@" >"$work/manifest.json"
  tar -C "$work" -cf "$out/$name.tar" layer.tar config.json manifest.json
}

rm -rf "$out"
mkdir -p "$work"

for component in kube-apiserver kube-controller-manager kube-scheduler; do
  start_image
  add_program "$bin/$component" usr/local/bin
  pack "$component" "[\"$component\"]" "registry.k8s.io/$component:v$version"
done

start_image
add_program "$coredns" usr/local/bin
pack coredns '["coredns"]' example.test/coredns:1

start_image
add_busybox
# kubeadm's upgrade checks the cluster with a Job that runs `/pause -v`.
cat >"$root/pause" <<'PAUSE'
#!/bin/sh
[ "$1" = -v ] || exec sleep inf
PAUSE
chmod +x "$root/pause"
pack busybox '["sleep","inf"]' registry.k8s.io/pause:{3.9,3.10,3.10.1} example.test/busybox:1

start_image
add_busybox
add_netfilter_tools
add_program /usr/sbin/conntrack usr/sbin
pack tools '["sleep","inf"]' example.test/tools:1

start_image
add_netfilter_tools
add_program "$bin/kube-proxy" usr/local/bin
add_program "$bin/kube-log-runner" go-runner # the same program under its other name
# From 1.32 kube-proxy speaks netlink to conntrack, and no longer runs the program.
if dpkg --compare-versions "$version" lt 1.32; then add_program /usr/sbin/conntrack usr/sbin; fi
pack kube-proxy '["kube-proxy"]' "registry.k8s.io/kube-proxy:v$version"

rm -rf "$work"
mv "$out" "$final"
