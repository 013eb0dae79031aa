# Opens a new TCP connection to each ADDRESS:PORT in $targets, from this host and, if $pods is set, from a few pods.
# Prints "ok FROM TARGET [SOCKET]" or "fail FROM TARGET", and what Go needs to tell a pass from a look-alike.
# shellcheck shell=sh disable=SC2016,SC2154,SC3013
has() { command -v "$1" >/dev/null 2>&1; }

# bash and perl print their socket's row of the kernel's table, which shows where the connection really went.
if has bash && has timeout && ! timeout 1 bash -c ': </dev/tcp/127.0.0.1/none' 2>&1 | grep -q 'No such file'; then
  connect() {
    "$@" timeout 1 bash -c 'exec 3<>"/dev/tcp/$0/$1" || exit; echo connected
      [ -n "$2" ] || { socket=$(readlink "/proc/$$/fd/3"); exec grep -hsm1 " ${socket//[^0-9]/} " /proc/net/tcp /proc/net/tcp6; }' \
      "$address" "$port" "$pods"
  }
elif has perl && perl -MSocket=getaddrinfo -e 1 2>/dev/null; then
  connect() {
    "$@" perl -MSocket=getaddrinfo,SOCK_STREAM -e '$| = 1; alarm 1;
      (undef, $to) = getaddrinfo($ARGV[0], $ARGV[1], {socktype => SOCK_STREAM});
      socket(S, $to->{family}, SOCK_STREAM, 0) && connect(S, $to->{addr}) or exit;
      print "connected\n"; exit if $ARGV[2];
      $inode = (stat S)[1]; @ARGV = </proc/net/tcp*>; / $inode / and print, exit while <>' "$address" "$port" "$pods"
  }
elif has curl; then
  # Whatever the server makes of the request, the time of connecting stays zero unless there was a connection.
  connect() {
    case $("$@" curl -q -gsI --noproxy '*' -m 1 -o /dev/null -w '%{time_connect}' "http://$target/") in *[1-9]*) echo connected ;; esac
  }
elif has nc && nc -h 2>&1 | grep -qE '(^|[[:space:]])-z'; then
  connect() { "$@" nc -z -w 1 "$address" "$port" >/dev/null && echo connected; }
elif has socat; then
  connect() { "$@" socat -u /dev/null "TCP:$target,connect-timeout=1" && echo connected; }
else
  echo 'Services cannot be probed from this host: install bash, perl, curl, nc or socat' >&2
  exit 1
fi

split() { port=${target##*:} address=${target%:*}; address=${address#\[}; address=${address%\]}; }

# try FROM [COMMAND...] connects to every target at once, through COMMAND.
try() {
  from=$1; shift
  for target in $targets; do
    (
      split
      # shellcheck disable=SC2046 # the fields are wanted: connected, row number, local address, remote address
      set -- $(connect "$@" 2>/dev/null)
      if [ "${1:-}" = connected ]; then echo "ok $from $target ${4:-}"; else echo "fail $from $target"; fi
    ) &
  done
  wait
}

# pod_pids prints a process in each of the three oldest pods that have a network of their own.
pod_pids() {
  seen=' ' left=3
  grep -ls kubepods /proc/[0-9]*/cgroup | cut -d/ -f3 | sort -n | while [ "$left" -gt 0 ] && read -r pid; do
    [ ! "/proc/$pid/ns/net" -ef /proc/self/ns/net ] || continue
    net=$(readlink "/proc/$pid/ns/net") || continue
    case $seen in *" $net "*) continue ;; esac
    seen="$seen$net "
    # The proxies of Istio (15001) and Linkerd (4140) accept every connection that their pod makes.
    ! grep -qsE ':(3A99|102C) 0+:0000 0A' "/proc/$pid/net/tcp" "/proc/$pid/net/tcp6" || continue
    echo "$pid"
    left=$((left - 1))
  done
}

if [ -n "$pods" ]; then
  for pid in $(pod_pids); do
    (
      enter="--net=/proc/$pid/ns/net"
      lines='shut-out'
      if nsenter "$enter" /bin/sh -c : 2>/dev/null; then lines=$(set -f; try "pod-$pid" nsenter "$enter"); fi
      # A pod that ended meanwhile proves nothing.
      [ ! -e "/proc/$pid/ns/net" ] || echo "$lines"
    ) &
  done
  grep -hsE ' 0+:0000 0A ' /proc/net/tcp /proc/net/tcp6 | while read -r _ socket _; do echo "listens $socket"; done
fi
set -f # an IPv6 target looks like a pattern
(try host) &
for target in ${pods:+$targets}; do
  split
  if has ip; then ip route get "$address" 2>/dev/null | grep -q '^local'; else grep -q kube-ipvs0: /proc/net/dev; fi && echo "local $target"
done
wait
