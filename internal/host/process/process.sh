# shellcheck shell=sh disable=SC2034,SC2154,SC3013 # every sh on Linux has -ef
# processes PATTERN prints "PID NAME" for this host's own processes, not those of a cluster nested in a pod.
processes() {
  grep -HxE "$1" /proc/[0-9]*/comm 2>/dev/null | while IFS=: read -r file name; do
    file=${file%/comm}
    if [ "$file/ns/net" -ef /proc/self/ns/net ]; then printf '%s %s\n' "${file#/proc/}" "$name"; fi
  done
}

proxy_pids() {
  processes 'kube-proxy|hyperkube' | while read -r pid name; do
    if [ "$name" = kube-proxy ] || tr '\0' '\n' <"/proc/$pid/cmdline" | grep -qxE '(.*/)?(kube-)?proxy'; then echo "$pid"; fi
  done
}

# disguised_proxies prints "PID NAME" for those under another name: MicroK8s's, and any that has a proxy's settings.
disguised_proxies() {
  processes kubelite
  grep -lsa -e --proxy-mode -e --config /proc/[0-9]*/cmdline | while read -r file; do
    file=${file%/cmdline}
    [ "$file/ns/net" -ef /proc/self/ns/net ] && read -r name <"$file/comm" && args=$(tr '\0' '\n' <"$file/cmdline") || continue
    case $name in kubeadm | grep | sudo | *sh) continue ;; esac
    flag proxy-mode
    [ -n "$value" ] || { flag config; [ -f "$file/root/$value" ] && grep -qs KubeProxyConfiguration "$file/root/$value"; } || continue
    echo "${file#/proc/} $name"
  done 2>/dev/null
}

# Any pod can name a process kube-proxy. Its files are trusted only if it already holds the power that this would give it.
privileged() {
  [ "/proc/$1/ns/user" -ef /proc/self/ns/user ] || return
  while read -r key value; do
    [ "$key" != CapEff: ] || return $((1 - (0x$value >> 21 & 1)))
  done 2>/dev/null <"/proc/$1/status"
  return 1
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

# k3s, RKE2 and k0s bring a containerd of their own, which crictl and ctr do not look for.
PATH=$PATH:/var/lib/rancher/rke2/bin
for socket in /run/k3s/containerd/containerd.sock /run/k0s/containerd.sock; do
  [ ! -S $socket ] || export CONTAINERD_ADDRESS=$socket CONTAINER_RUNTIME_ENDPOINT=unix://$socket
done
