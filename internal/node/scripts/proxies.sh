# Reports each kube-proxy process, and what the metrics port that its configuration names says.
# shellcheck shell=sh disable=SC2154
fetch() {
  if has curl; then
    curl -gs --noproxy '*' -m 3 -w '\n' "http://$1/proxyMode" "http://$1/metrics"
  elif has wget; then
    for page in proxyMode metrics; do http_proxy='' wget -q -T 3 -O - "http://$1/$page"; echo; done
  else
    for page in proxyMode metrics; do
      # shellcheck disable=SC2016
      timeout 3 bash -c 'h=${1%:*}; exec 3<>"/dev/tcp/${h//[][]/}/${1##*:}"; printf "GET /%s HTTP/1.0\r\n\r\n" "$2" >&3; cat <&3; echo' - "$1" "$page"
    done
  fi
}

report_proxies() {
  address=''
  for pid in $(proxy_pids); do
    args=$(tr '\0' '\n' <"/proc/$pid/cmdline") 2>/dev/null
    [ -n "$args" ] || continue
    pod=-
    while IFS= read -r line; do
      case $line in *kubepods*pod[0-9a-f]*) pod=${line##*pod}; pod=${pod%%[./]*} ;; esac
    done <"/proc/$pid/cgroup"
    flag hostname-override; name=$value
    flag config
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
  has curl || has wget || has bash || { echo no-http-client; return 0; }
  case $address in *.*:* | \[*\]:* | :[0-9]* | localhost:*) port=${address##*:} address=${address%:*} ;; *) port=10249 ;; esac
  case $address in
    default | '' | 0.0.0.0 | :: | '[::]') set -- 127.0.0.1 '[::1]' ;;
    \[*) set -- "$address" ;;
    *:*) set -- "[$address]" ;;
    *) set -- "$address" ;;
  esac
  for address; do
    lines=$(fetch "$address:$port" 2>/dev/null |
      sed -nE 's/^(iptables|ipvs|nftables)$/mode &/p; s/^(kubeproxy_sync_proxy_rules_last_timestamp_seconds|kubernetes_build_info)/metric &/p')
    [ -z "$lines" ] || { printf '%s\n' "$lines"; break; }
  done
}
