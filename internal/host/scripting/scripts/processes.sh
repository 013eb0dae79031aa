# Finds a host's proxies. A process may end at any moment, so a file in /proc that cannot be read is no error.
# Input:  none
# Output: none
# shellcheck shell=sh disable=SC2034,SC2154,SC3013 # every sh on Linux has -ef

# processes PATTERN prints "PID NAME" for this host's own processes, not those of a cluster nested in a pod.
processes() {
  grep -sHxE "$1" /proc/[0-9]*/comm | while IFS=: read -r file name; do
    file=${file%/comm}
    if [ "$file/ns/net" -ef /proc/self/ns/net ]; then
      printf '%s %s\n' "${file#/proc/}" "$name"
    fi
  done
}

proxy_pids() {
  for word in $(processes kube-proxy); do
    [ "$word" = kube-proxy ] || echo "$word"
  done
}

# read_args PID sets $args to the process's arguments, one a line.
read_args() {
  { args=$(tr '\0' '\n' <"/proc/$1/cmdline"); } 2>/dev/null && [ -n "$args" ]
}

# flag NAME sets $value to the last --NAME in $args.
flag() {
  value='' previous=''
  case $args in *"--$1"*) ;; *) return 0 ;; esac
  while IFS= read -r word; do
    case $word in "--$1="*) value=${word#*=} ;; esac
    [ "$previous" != "--$1" ] || value=$word
    previous=$word
  done <<ARGS
$args
ARGS
}

# disguised_proxies prints "PID NAME" for those under another name: MicroK8s's, and any that has a proxy's settings.
disguised_proxies() {
  for file in $(grep -lsa -e kubelite -e --proxy-mode -e --config /proc/[0-9]*/cmdline); do
    file=${file%/cmdline}
    [ "$file/ns/net" -ef /proc/self/ns/net ] || continue
    read -r name 2>/dev/null <"$file/comm" || continue
    case $name in kubeadm | kubelet | grep | sudo | *sh) continue ;; esac
    if [ "$name" = kubelite ] || has_proxy_settings "${file#/proc/}"; then
      echo "${file#/proc/} $name"
    fi
  done
}

# has_proxy_settings PID
has_proxy_settings() {
  read_args "$1" || return
  flag proxy-mode
  [ -z "$value" ] || return 0
  flag config
  [ -f "/proc/$1/root/$value" ] && grep -qs KubeProxyConfiguration "/proc/$1/root/$value"
}

# privileged PID: any pod can name a process kube-proxy. Its files are trusted only if it already holds the power that
# running them as root would give it, which is CAP_SYS_ADMIN in the host's user namespace.
privileged() {
  cap_sys_admin=21
  [ "/proc/$1/ns/user" -ef /proc/self/ns/user ] || return
  while read -r key value; do
    if [ "$key" = CapEff: ]; then
      [ $((0x$value >> cap_sys_admin & 1)) = 1 ]
      return
    fi
  done 2>/dev/null <"/proc/$1/status"
  return 1
}
