# Finds out what the proxy that report_proxies saw does now. It changes nothing, and prints no credential.
# shellcheck shell=sh disable=SC2154,SC2034,SC2044,SC3013

# Each row is a TCP socket of the process.
report_sockets() {
  inodes=''
  # shellcheck disable=SC2045
  for link in $(ls -l "/proc/$1/fd"); do
    case $link in socket:*) link=${link#*\[}; inodes="$inodes|${link%\]}" ;; esac
  done
  grep -hsE " (none$inodes) [0-9]+ [0-9a-f]{8,} " /proc/net/tcp /proc/net/tcp6 | while read -r _ near _ state _; do echo "socket $state ${near#*:}"; done
}

# Only a log that has just been written can hold a failure that lasts. A static pod that starts again finds the logs of
# its earlier processes in the same directory, or in the same file.
report_log() {
  uid=$(echo "$pod" | tr _ -)
  set -- /var/log/pods/*_"$uid"
  [ -d "$1" ] || set -- "$(pod_logs)"/*_"$uid"
  for log in $(find "$1" -name '[0-9]*.log' -mmin -2); do
    for other in "${log%/*}"/[0-9]*.log; do [ ! "$other" -nt "$log" ] || continue 2; done
    tail -n 100 "$log" | awk '/"Version info"/ { n = 0 } tolower($0) ~ /failed to (watch|list)/ { line[++n] = substr($0, 1, 1000) }
      END { for (i = 1; i <= n; i++) print "log " line[i] }'
    echo "now $(date +%s)"
  done
}

report_pages() {
  while read -r line; do
    case $line in status*) printf '%s\n' "$line" ;; \{*) printf 'settings %s\n' "$line" ;; esac
    case $line in 'status 503') stuck=yes ;; *'"NodePortAddresses":["'[0-9a-f:]*) ip -o addr | awk '$2 != "kube-ipvs0" { print "address", $4 }' ;; esac
  done <<PAGES
$(curl -q -gs --noproxy '*' -m 3 -w '\nstatus %{http_code}\n' -o /dev/null http://127.0.0.1:10256/livez "http://$metrics/configz")
PAGES
}

# chain_has_rule FAMILY TABLE CHAIN asks nf_tables for a chain's rules (0xa07), and reads only whether the first reply is
# one (0xa06). iptables and nft would fetch every Service's first. Beside a legacy nat table, these may not be the proxy's.
chain_has_rule() {
  if [ "$2" = nat ]; then ! grep -qsx nat /proc/net/ip_tables_names /proc/net/ip6_tables_names || return; fi
  perl -e '$body = pack "C x3", shift eq "IPv4" ? 2 : 10;
    $body .= pack "S S Z* x!4", 5 + length($_), ++$attribute, $_ for @ARGV;
    socket(S, 16, 3, 12) && send(S, pack("L S S x8", 16 + length($body), 0xa07, 0x301) . $body, 0) && defined recv(S, $reply, 64, 0) or exit 1;
    exit(unpack("x4 S", $reply) != 0xa06)' "$@"
}

# It looks at the chain that every Service passes. In doubt it asks the proxy's own programs, which know its back end
# of iptables, and its dialect of nftables.
report_rules() {
  family=$1
  if [ "$mode" = nftables ]; then set -- kube-proxy services; else set -- nat KUBE-SERVICES; fi
  if chain_has_rule "$family" "$@"; then echo "rules $family present" && return; fi
  case $mode$family in
    nftablesIPv4) set -- nft -t list chain ip "$@" ;;
    nftablesIPv6) set -- nft -t list chain ip6 "$@" ;;
    *IPv4) set -- iptables -w 2 -t "$1" -S "$2" 1 ;;
    *) set -- ip6tables -w 2 -t "$1" -S "$2" 1 ;;
  esac
  rule=$(PATH=/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin "$chroot" "$inside" "$@" 2>&1)
  case $?$rule in
    0*'-A KUBE-SERVICES'* | 0*@service-ips*) echo "rules $family present" ;;
    0* | 1*'No chain'* | 1*'does not exist'* | 1*incompatible* | 1*'No such file'*) echo "rules $family missing" ;;
  esac
}

# within PATH sets $value to a file of the container. Its /var/run may be a link, which from here would lead to the host's.
within() {
  case $1 in /var/run/*) [ ! -L "$inside/var/run" ] || set -- "${1#/var}" ;; /*) ;; *) set -- "${kubeconfig%/*}/$1" ;; esac
  value=$inside$1
}

# content FILE INLINE prints a kubeconfig's value, which is either.
content() { if [ -n "$2" ]; then decode "$2"; elif [ -n "$1" ]; then within "$1" && cat "$value"; fi; }

# read_kubeconfig fails on one that takes more than a single server and a certificate or token to use.
read_kubeconfig() {
  within "$kubeconfig"
  while IFS= read -r pair; do
    value=${pair#*:}; value=${value#"${value%%[! \"\']*}"}
    case $pair in
      server*) [ -z "$server" ] && server=$value ;;
      certificate-authority-data*) ca_data=$value ;;
      certificate-authority*) ca=$value ;;
      client-certificate-data*) [ -z "$certificate_data" ] && certificate_data=$value ;;
      client-certificate*) [ -z "$certificate" ] && certificate=$value ;;
      client-key-data*) key_data=$value ;;
      client-key*) key=$value ;;
      tokenFile*) [ -z "$token_file" ] && token_file=$value ;;
      token*) [ -z "$token" ] && token=$value ;;
      *) false ;;
    esac || return
  done <<PAIRS
$(grep -soE "(server|certificate-authority|client-certificate|client-key|token|tokenFile|exec|auth-provider|proxy-url|tls-server-name|insecure-skip-tls-verify)(-data)?\"?: *[\"']?[^\"', }]*" "$value")
PAIRS
}

# report_api asks the API for Services as the proxy would. Secrets reach curl through pipes, never as arguments.
report_api() {
  server='' ca='' ca_data='' certificate='' certificate_data='' key='' key_data='' token='' token_file=''
  ! grep -qai 'https_proxy=' "/proc/$1/environ" || return 0
  if [ -n "$config" ]; then setting kubeconfig "$config"; else flag kubeconfig; fi
  kubeconfig=$value
  if [ -n "$kubeconfig" ]; then
    read_kubeconfig || return 0
  else
    ca=/var/run/secrets/kubernetes.io/serviceaccount/ca.crt token_file=${ca%/*}/token
    server=$(tr '\0' '\n' <"/proc/$1/environ" | awk -F= '{ v[$1] = $2 } END { h = v["KUBERNETES_SERVICE_HOST"]
      if (h) print "https://" (h ~ /:/ ? "[" h "]" : h) ":" v["KUBERNETES_SERVICE_PORT"] }')
  fi
  flag master
  server=${value:-$server}
  [ -z "$token_file" ] || token=$(content "$token_file" '')
  set -- -K -
  [ -z "$certificate$certificate_data" ] || set -- "$@" --cert /dev/fd/4 --key /dev/fd/5
  case $server in https://*) [ -n "$token$certificate$certificate_data" ] || return 0 ;; *) return 0 ;; esac
  answer=$(content "$ca" "$ca_data" | { content "$certificate" "$certificate_data" | { content "$key" "$key_data" | {
    { [ -z "$token" ] || printf 'header = "Authorization: Bearer %s"\n' "${token%%[!-._A-Za-z0-9]*}"; } |
      curl -q -gs --noproxy '*' -m 5 -o /dev/null -w '%{http_code} %{time_connect}' --cacert /dev/fd/3 "$@" --url "${server%/}/api/v1/services?limit=1"
  } 5<&0; } 4<&0; } 3<&0)
  printf 'api %s %s %s\n' $? "$answer" "$server"
}

examine() {
  [ -n "$examined" ] || return 0
  inside=/proc/$examined/root stuck='' answer=''
  report_log
  set -f
  if has curl && [ -n "$mode" ]; then report_pages; fi
  if privileged "$examined"; then
    if has curl; then report_api "$examined"; fi
    if [ -n "$mode" ] && chroot=$(command -v chroot); then
      report_rules IPv4
      while read -r _ _ _ scope _; do
        [ "$scope" != 00 ] || { report_rules IPv6; break; }
      done </proc/net/if_inet6
    fi
  fi
  # The kernel walks all of the host's connections to list a few, and they matter only where there is a doubt.
  case $stuck$answer in 200*) ;; *) report_sockets "$examined" ;; esac
  set +f
}
