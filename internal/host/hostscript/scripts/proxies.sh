# Finds each kube-proxy process, and asks the metrics port that its configuration names.
# Input:  none
# Output: proxy PID POD_UID NODE_NAME, with "-" for what it does not have
#         mode MODE, metric LINE, api-host HOST, settings JSON, http-status STATUS URL, no-http-client
# shellcheck shell=sh disable=SC2034,SC2154,SC3013

# setting KEY FILE... sets $value to the last KEY in YAML or JSON files. Starting sed would cost more than this loop.
setting() {
  key=$1 value=''
  shift
  for file; do
    [ -f "$file" ] || continue
    while IFS= read -r line || [ -n "$line" ]; do
      case $line in *"$key"*:*) setting_in_line "${line%%#*}" ;; esac
    done <"$file"
  done
}

# setting_in_line TEXT looks at each mention of $key, since JSON may have all its keys on one line.
setting_in_line() {
  rest=$1
  while :; do
    case $rest in *"$key"*:*) ;; *) return 0 ;; esac
    before=${rest%%"$key"*}
    rest=${rest#*"$key"}
    # Only spaces and quotes may stand around a key. The dot keeps "pathpath" from passing at its second half.
    case ${before##*[\{,]}${rest%%:*} in
      *[![:space:]\"]*)
        rest=.$rest
        continue
        ;;
    esac
    rest=${rest#*:}
    rest=${rest#"${rest%%[![:space:]\"\']*}"}
    value=${rest%%[\"\',\}[:space:]]*}
  done
}

# kubelet_setting KEY sets $value from the configuration of the kubelet with $args and $root, and from its drop-ins at
# any depth. A stopped kubelet has no command line, so this falls back on where kubeadm keeps the file.
kubelet_setting() {
  flag config
  kubelet_config=$value
  [ -n "$args" ] || kubelet_config=/var/lib/kubelet/config.yaml
  setting "$1" "$root$kubelet_config"
  found=$value
  flag config-dir
  [ -z "$value" ] || drop_ins "$1" "$root$value"
  value=$found
}

# drop_ins KEY DIRECTORY
drop_ins() {
  for entry in "$2"/*; do
    if [ -d "$entry" ] && [ ! -L "$entry" ]; then
      drop_ins "$1" "$entry"
    elif [ "$entry" != "${entry%.conf}" ]; then
      setting "$1" "$entry"
      found=${value:-$found}
    fi
  done
}

# pod_logs prints the directory of the pods' logs.
pod_logs() (
  pid=${kubelet:-$(processes kubelet)}
  pid=${pid%% *} args='' root=''
  if [ -n "$pid" ] && read_args "$pid"; then root=/proc/$pid/root; fi
  kubelet_setting podLogsDir
  printf %s "${value:-/var/log/pods}"
)

# read_pages URL... keeps the lines of a proxy's pages that Go reads.
read_pages() {
  http_get "$@" | sed -nE '
    s/^(iptables|ipvs|nftables)$/mode &/p
    s/^(kubeproxy_sync_proxy_rules_last_timestamp_seconds|kubeproxy_iptables_localhost_nodeports_accepted|kubernetes_build_info)/metric &/p
    s/^rest_client_requests_total[{]code="200",host="([^"]*)".*/api-host \1/p
    s/^[{]"kubeproxy/settings &/p
    /^(http-status|no-http-client)/p'
}

# is_fork PID: between fork and exec, a child of kube-proxy's has its name and its program.
is_fork() {
  read -r _ _ _ parent _ <"/proc/$1/stat" && [ "/proc/$1/exe" -ef "/proc/$parent/exe" ] &&
    read -r name <"/proc/$parent/comm" && [ "$name" = kube-proxy ]
}

# report_process PID sets $proxy_pid, $proxy_args, $proxy_pod, $proxy_config and $metrics_address.
report_process() {
  ! is_fork "$1" && read_args "$1" || return
  proxy_pid=$1 proxy_args=$args proxy_pod=- proxy_config=''
  while IFS= read -r line; do
    case $line in *kubepods*pod[0-9a-f]*) ;; *) continue ;; esac
    proxy_pod=${line##*pod}
    proxy_pod=${proxy_pod%%[./]*}
  done <"/proc/$1/cgroup"
  flag config
  [ -z "$value" ] || proxy_config=/proc/$1/root/$value
  flag hostname-override
  [ -n "$value" ] || setting hostnameOverride "$proxy_config"
  echo "proxy $1 $proxy_pod ${value:--}"
  proxy_setting metricsBindAddress metrics-bind-address
  metrics_address=$value
}

# proxy_setting KEY FLAG sets $value. A kube-proxy that has a configuration file ignores most of its flags.
proxy_setting() {
  args=$proxy_args
  if [ -n "$proxy_config" ]; then setting "$1" "$proxy_config"; else flag "$2"; fi
}

# report_proxies [PIDS [closely]] looks for the processes itself unless it is told. With several, the variables of
# report_process are the last one's. It sets $pages to what it printed of the pages, and $mode if the proxy answered.
# A close look adds the proxy's settings and its health port.
report_proxies() {
  proxy_pid='' pages='' mode=''
  for pid in ${1-$(proxy_pids)}; do
    report_process "$pid" 2>/dev/null # it may have ended
  done
  [ -n "$proxy_pid" ] || return 0
  health_url=''
  if [ -n "${2:-}" ]; then
    proxy_setting healthzBindAddress healthz-bind-address
    split_address "$value" 10256
    health_url=http://${host:-127.0.0.1}:$port/livez
  fi
  # On an IPv6 node, the default of the metrics port is ::1.
  split_address "$metrics_address" 10249
  ask_proxy "${host:-127.0.0.1}:$port" || [ -n "$host" ] || ask_proxy "[::1]:$port"
  printf '%s\n' "$pages"
}

# split_address BIND_ADDRESS DEFAULT_PORT sets $port, and $host as a URL spells it. That is empty for every address.
split_address() {
  host=$1 port=$2
  case $host in *.*:* | \[*\]:* | :[0-9]* | localhost:*) port=${host##*:} host=${host%:*} ;; esac
  case $host in
    0.0.0.0 | :: | '[::]') host='' ;;
    \[*) ;;
    *:*) host="[$host]" ;;
  esac
}

# ask_proxy ADDRESS:PORT fails if no proxy answers there.
ask_proxy() {
  pages=$(read_pages "http://$1/proxyMode" "http://$1/metrics" ${health_url:+"http://$1/configz" "$health_url"})
  for known in iptables ipvs nftables; do
    case $pages in "mode $known"*) mode=$known ;; esac
  done
  case $pages in 'mode '* | *'metric '*) ;; *) return 1 ;; esac
}
