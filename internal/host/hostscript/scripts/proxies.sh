# Reports each kube-proxy process, and what the metrics port that its configuration names says.
# shellcheck shell=sh disable=SC2034,SC2154,SC3013
wanted='^((iptables|ipvs|nftables)$|kubeproxy_sync_proxy_rules_last_timestamp_seconds|kubeproxy_iptables_localhost_nodeports_accepted|kubernetes_build_info)'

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

# kubelet_setting KEY sets $value from the configuration of the kubelet with $args and $root, and from its drop-ins at
# any depth. A stopped kubelet has no command line, so this falls back on where kubeadm keeps the file.
kubelet_setting() {
  flag config; kubelet_config=$value
  [ -n "$args" ] || kubelet_config=/var/lib/kubelet/config.yaml
  setting "$1" "$root$kubelet_config"; found=$value
  flag config-dir
  [ -z "$value" ] || drop_ins "$1" "$root$value"
  value=$found
}

drop_ins() {
  for entry in "$2"/*; do
    if [ -d "$entry" ] && [ ! -L "$entry" ]; then
      drop_ins "$1" "$entry"
    elif [ "$entry" != "${entry%.conf}" ]; then
      setting "$1" "$entry"; found=${value:-$found}
    fi
  done
}

# pod_logs prints the directory of the pods' logs.
pod_logs() (
  pid=${kubelet:-$(processes kubelet)}
  root=${pid:+/proc/${pid%% *}/root} args=''
  [ -z "$root" ] || args=$(tr '\0' '\n' <"${root%/root}/cmdline")
  kubelet_setting podLogsDir
  printf %s "${value:-/var/log/pods}"
)

# fetch ADDRESS prints the wanted lines of both pages. bash comes first because it starts in a quarter of curl's time.
fetch() {
  if has bash && has timeout; then
    # shellcheck disable=SC2016
    timeout 3 bash --norc -c 'host=${1%:*}; at=/dev/tcp/${host//[][]/}/${1##*:}
      exec 3<>"$at" && printf "GET /proxyMode HTTP/1.0\r\n\r\n" >&3 || exit
      while read -r line <&3 || [ "$line" ]; do last=$line; done; echo "$last"
      exec <>"$at" && printf "GET /metrics HTTP/1.0\r\n\r\n" >&0 && exec grep -E "$2"' - "$1" "$wanted"
  elif has curl; then
    curl -gs --noproxy '*' -m 3 -w '\n' "http://$1/proxyMode" "http://$1/metrics" | grep -E "$wanted"
  else
    for page in proxyMode metrics; do http_proxy='' wget -q -T 3 -O - "http://$1/$page"; echo; done | grep -E "$wanted"
  fi
}

# report_proxies [PIDS] looks for the processes itself unless it is told. It sets $mode and $metrics if one answers,
# and $examined, $args and $config for the last.
report_proxies() {
  address='' mode='' examined=''
  for pid in ${1-$(proxy_pids)}; do
    # Between fork and exec, a child of kube-proxy's has its name and its program.
    read -r _ _ _ parent _ <"/proc/$pid/stat" || continue
    if [ "/proc/$pid/exe" -ef "/proc/$parent/exe" ] && read -r name <"/proc/$parent/comm" && [ "$name" = kube-proxy ]; then continue; fi
    words=$(tr '\0' '\n' <"/proc/$pid/cmdline")
    [ -n "$words" ] || continue
    args=$words
    pod=-
    while IFS= read -r line; do
      case $line in *kubepods*pod[0-9a-f]*) pod=${line##*pod}; pod=${pod%%[./]*} ;; esac
    done <"/proc/$pid/cgroup"
    flag hostname-override; name=$value
    flag config
    config='' examined=$pid
    if [ -n "$value" ]; then
      config=/proc/$pid/root/$value
      [ -n "$name" ] || { setting hostnameOverride "$config"; name=$value; }
      setting metricsBindAddress "$config"
    else
      flag metrics-bind-address
    fi
    address=${value:-default}
    echo "proxy $pid $pod ${name:--}"
  done 2>/dev/null
  [ -n "$address" ] || return 0
  has curl || has wget || { has bash && has timeout; } || { echo no-http-client; return 0; }
  case $address in *.*:* | \[*\]:* | :[0-9]* | localhost:*) port=${address##*:} address=${address%:*} ;; *) port=10249 ;; esac
  case $address in
    default | '' | 0.0.0.0 | :: | '[::]') set -- 127.0.0.1 '[::1]' ;;
    \[*) set -- "$address" ;;
    *:*) set -- "[$address]" ;;
    *) set -- "$address" ;;
  esac
  for address; do
    answered=''
    while read -r line; do
      case $line in
        iptables | ipvs | nftables) mode=$line; echo "mode $mode" ;;
        kubeproxy_* | kubernetes_*) printf 'metric %s\n' "$line" ;;
        *) continue ;;
      esac
      answered=yes
    done <<LINES
$(fetch "$address:$port" 2>/dev/null)
LINES
    metrics=$address:$port
    [ -z "$answered" ] || break
  done
}
