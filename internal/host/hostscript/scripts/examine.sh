# Finds out what a host's proxy does now. It changes nothing, and prints no credential.
# Input:  none
# Output: address INTERFACE ADDRESS/LENGTH LINK_TYPE
#         log LINE, then now SECONDS
#         api EXIT STATUS CONNECT_SECONDS SERVER, as api_get in login.sh; or api-unchecked REASON
#         socket STATE LOCAL_PORT, in the hex of /proc/net/tcp
#         the lines of proxies.sh
# shellcheck shell=sh disable=SC2154,SC2034,SC2044,SC3013

# kube-ipvs0 has an address for each Service, and each pod's interface a link-local one.
report_addresses() {
  has ip || return 0
  ip -o addr | awk '$3 ~ /^inet/ && $2 != "kube-ipvs0" && $4 !~ /^fe80:/ {
    file = "/sys/class/net/" $2 "/type"
    if ((getline type <file) <= 0) type = 0
    close(file)
    print "address", $2, $4, type
  }'
}

report_sockets() {
  inodes=''
  # shellcheck disable=SC2045
  for link in $(ls -l "/proc/$proxy_pid/fd"); do
    case $link in socket:*) ;; *) continue ;; esac
    link=${link#*\[}
    inodes="$inodes|${link%\]}"
  done
  grep -hsE " (none$inodes) [0-9]+ [0-9a-f]{8,} " /proc/net/tcp /proc/net/tcp6 |
    while read -r _ near _ state _; do echo "socket $state ${near#*:}"; done
}

# Only a log that has just been written can hold a failure that lasts. A static pod that starts again finds the logs of
# its earlier processes in the same directory, or in the same file.
report_log() {
  [ "$proxy_pod" != - ] || return 0
  # systemd's cgroups spell a UID with underscores, so only its last part is compared.
  uid_end=${proxy_pod##*_}
  set -- /var/log/pods/*"$uid_end"
  [ -d "$1" ] || set -- "$(pod_logs)"/*"$uid_end"
  [ -d "$1" ] || return 0
  for log in $(find "$1" -name '[0-9]*.log' -mmin -2); do
    for other in "${log%/*}"/[0-9]*.log; do [ ! "$other" -nt "$log" ] || continue 2; done
    tail -n 100 "$log" | awk '
      /"Version info"/ { count = 0 }
      tolower($0) ~ /failed to (watch|list)/ { line[++count] = substr($0, 1, 1000) }
      END { for (i = 1; i <= count; i++) print "log " line[i] }'
    echo "now $(date +%s)"
  done
}

# in_container PATH sets $value to where we find a file of the proxy's, or to nothing for no path. The container's
# /var/run may be a link, which from here would lead to the host's.
in_container() {
  container=/proc/$proxy_pid/root
  case $1 in
    '') value='' ;;
    /var/run/*) if [ -L "$container/var/run" ]; then value=$container${1#/var}; else value=$container$1; fi ;;
    /*) value=$container$1 ;;
    *) in_container "${kubeconfig%/*}/$1" ;;
  esac
}

# read_kubeconfig fails on one that takes more than a single server and a certificate or token to use.
read_kubeconfig() {
  keys='server|certificate-authority|client-certificate|client-key|token|tokenFile'
  unsupported='exec|auth-provider|proxy-url|tls-server-name|insecure-skip-tls-verify'
  in_container "$kubeconfig"
  while IFS= read -r pair; do
    value=${pair#*:}
    value=${value#"${value%%[! \"\']*}"}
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
$(grep -soE "($keys|$unsupported)(-data)?\"?: *[\"']?[^\"', }]*" "$value")
PAIRS
}

# A proxy without a kubeconfig uses its service account, at the address in its environment.
use_service_account() {
  ca=/var/run/secrets/kubernetes.io/serviceaccount/ca.crt
  token_file=${ca%/*}/token
  server=$(tr '\0' '\n' <"/proc/$proxy_pid/environ" | awk -F= '
    $1 == "KUBERNETES_SERVICE_HOST" { host = $2 ~ /:/ ? "[" $2 "]" : $2 }
    $1 == "KUBERNETES_SERVICE_PORT" { port = $2 }
    END { if (host) print "https://" host ":" port }')
}

unchecked() {
  echo "api-unchecked $*"
  exit
}

# report_api asks the API for Services as the proxy would. It ends its shell, so call it in one of its own.
report_api() {
  privileged "$proxy_pid" || unchecked 'the proxy is not privileged, so its files are not trusted'
  find_tls_client || unchecked 'the host has neither curl nor python3'
  ! grep -qai 'https_proxy=' "/proc/$proxy_pid/environ" || unchecked 'the proxy may reach the API through HTTPS_PROXY'
  server='' ca='' ca_data='' certificate='' certificate_data='' key_data='' token='' token_file=''
  proxy_setting kubeconfig kubeconfig
  kubeconfig=$value key=''
  if [ -z "$kubeconfig" ]; then
    use_service_account
  elif ! read_kubeconfig; then
    unchecked 'its kubeconfig holds more than one server with a token or certificate'
  fi
  flag master
  server=${value:-$server}
  in_container "$token_file"
  [ ! -f "$value" ] || read -r token <"$value"
  case $server in https://*) ;; *) unchecked 'it does not reach the API over HTTPS' ;; esac
  [ -n "$token$certificate$certificate_data" ] || unchecked 'it has no token or certificate that we can find'

  in_container "$ca" && ca=$value
  in_container "$certificate" && certificate=$value
  in_container "$key" && key=$value
  if [ -z "$ca_data$certificate_data$key_data" ]; then
    answer=$(api_get 5)
  else
    answer=$(api_get_with_inline_data)
  fi
  printf 'api %s %s %s\n' $? "$answer" "$server"
}

# What a kubeconfig holds inline reaches the client through pipes, never through a file or an argument.
api_get_with_inline_data() {
  [ -z "$ca_data" ] || ca=/proc/self/fd/3
  [ -z "$certificate_data" ] || certificate=/proc/self/fd/4
  [ -z "$key_data" ] || key=/proc/self/fd/5
  decode "$ca_data" | { decode "$certificate_data" | { decode "$key_data" | api_get 5 5<&0; } 4<&0; } 3<&0
}

# examine PIDS sets the variables of report_proxies.
examine() {
  report_addresses
  report_proxies "$1" closely
  [ -n "$proxy_pid" ] || return 0
  report_log
  login=$(report_api)
  printf '%s\n' "$login"
  # The kernel walks all of the host's connections to list a few, and they matter only where there is a doubt.
  case $pages in *'http-status 503'*) login='' ;; esac
  case $login in 'api 0 200 '*) ;; *) (set -f && report_sockets) ;; esac
}
