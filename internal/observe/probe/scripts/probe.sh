# Makes connections from this host, and from one of its pods.
# Input:  $node_tries and $pod_tries, lines of "PROTOCOL ADDRESS PORT"; $pod, a pattern of its UID; $pace, the arguments of
#         connect.pl; $listeners, set if the host's are wanted; $connect_pl and $connect_py, the two programs
# Output: "node answers WORD..." and "pod answers WORD...", as from connect.pl; without an interpreter, "node answer INDEX
#         WORD" and "pod answer INDEX WORD" for those that were tried; "node listens SOCKET" and "pod listens SOCKET";
#         "pod gone"; "pod shut" if there is no way into its network; "end"
# shellcheck shell=sh disable=SC2016,SC2086,SC2154,SC3013

# plain_connect PROTOCOL ADDRESS PORT [COMMAND...] makes a real connection through COMMAND, with $plain_client.
plain_connect() {
  protocol=$1 address=$2 port=$3
  shift 3
  case $address in *:*) host="[$address]" ;; *) host=$address ;; esac
  case $plain_client:$protocol in
    bash:dns)
      "$@" bash --norc -c 'exec 3<>"/dev/udp/$0/$1" &&
        printf "kp\0\0\0\1\0\0\0\0\0\0\2id\6server\0\0\20\0\3" >&3 && read -rt2 -n1 -u3' "$address" "$port"
      ;;
    bash:*) "$@" timeout 2 bash --norc -c ': <"/dev/tcp/$0/$1"' "$address" "$port" ;;
    curl:*) connect_by_curl "$host:$port" "$@" ;;
    nc:*) "$@" nc -z -w 2 "$address" "$port" ;;
    socat:*) "$@" socat -u /dev/null "TCP:$host:$port,connect-timeout=2" ;;
  esac
}

# connect_by_curl HOST:PORT [COMMAND...]: curl has no option for connecting alone, and a DNS server lets an HTTP request
# wait until curl gives up. So this asks for an unknown cipher, which OpenSSL refuses once the connection is made.
connect_by_curl() {
  authority=$1 no_such_cipher=59
  shift
  "$@" curl -q -gsk --noproxy '*' -m 2 --ciphers none "https://$authority/"
  [ $? != $no_such_cipher ] || return 0
  # Whatever the server makes of the request, the time of connecting stays zero unless there was a connection.
  "$@" curl -q -gsI --noproxy '*' -m 2 -o /dev/null -w '%{time_connect}' "http://$authority/" | grep -q '[1-9]'
}

# Connecting a UDP socket sends nothing, and shows whether this bash was built with network redirections.
find_plain_client() {
  if has bash && has timeout && bash --norc -c ': </dev/udp/127.0.0.1/9' 2>/dev/null; then
    plain_client=bash
  elif has curl; then
    plain_client=curl
  elif has nc && nc -h 2>&1 | grep -qE '(^|[[:space:]])-z'; then
    plain_client=nc
  elif has socat; then
    plain_client=socat
  else
    return 1
  fi
}

# try_plainly ORIGIN [COMMAND...] is for a host without an interpreter. Its connections are seen, so it leaves out all
# but the API's Service and DNS.
try_plainly() {
  origin=$1 index=0
  shift
  find_plain_client || return 0
  while read -r protocol address port; do
    if [ "$protocol" = sturdy ] || [ "$protocol:$plain_client" = dns:bash ]; then
      (
        answer=silent
        plain_connect "$protocol" "$address" "$port" "$@" </dev/null >/dev/null 2>&1 && answer=ok
        echo "$origin answer $index $answer"
      ) &
    fi
    index=$((index + 1))
  done
  wait
}

# try_all ORIGIN [COMMAND...] makes the tries on its input, through COMMAND.
try_all() {
  if [ -z "$interpreter" ]; then
    try_plainly "$@"
    return
  fi
  printf '%s ' "$1"
  shift
  case $interpreter in
    perl) "$@" perl -e "$connect_pl" $pace ;;
    python3) "$@" python3 -ISc "$connect_py" $pace ;;
  esac
}

# print_listeners ORIGIN PID stops at the first socket that does not listen, since the kernel lists those last.
print_listeners() {
  for table in "/proc/$2/net/tcp" "/proc/$2/net/tcp6"; do
    while read -r _ socket _ state _; do
      case $state in
        st) ;;
        0A) echo "$1 listens $socket" ;;
        *) break ;;
      esac
    done 2>/dev/null <"$table" || continue
  done
}

# find_pod sets $pid to the oldest process of the pod.
find_pod() {
  pid=''
  for file in $(grep -ls "pod$pod" /proc/[0-9]*/cgroup); do
    file=${file%/cgroup}
    candidate=${file#/proc/}
    if [ -e "$file/ns/net" ] && [ ! "$file/ns/net" -ef /proc/self/ns/net ] && [ "$candidate" -lt "${pid:-99999999}" ]; then
      pid=$candidate
    fi
  done
  [ -n "$pid" ]
}

try_from_pod() {
  if ! find_pod; then
    echo pod gone
    return
  fi
  print_listeners pod "$pid"
  enter="--net=/proc/$pid/ns/net"
  if nsenter "$enter" /bin/sh -c : 2>/dev/null; then
    printf %s "$pod_tries" | try_all pod nsenter "$enter" || echo
  else
    echo pod shut
  fi
  # A pod that ended meanwhile proves nothing.
  [ -e "/proc/$pid/ns/net" ] || echo pod gone
}

try_from_node() {
  if [ -n "$node_tries" ]; then
    printf %s "$node_tries" | try_all node || fail "$interpreter could not make the connections"
  fi
  [ -z "$listeners" ] || print_listeners node $$
}

find_interpreter
if [ -z "$pod_tries" ]; then
  try_from_node
else
  # Both try at the same time, and the pod's lines wait in the pipe until the node's are out.
  try_from_pod | { try_from_node && cat; } || exit
fi
echo end
