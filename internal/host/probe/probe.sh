# Tries each PROTOCOL/ADDRESS:PORT in $targets $tries times, from this host and, if $pods is set, from a few pods. For UDP
# it asks a DNS server for its name, which any server answers by itself. Prints "tried FROM TARGET GOOD BAD [SOCKET]",
# and what Go needs to tell a pass from a look-alike.
# shellcheck shell=sh disable=SC2016,SC2154,SC3013
has() { command -v "$1" >/dev/null 2>&1; }

# connect [COMMAND...] makes up to $left tries of a second each, prints "ok" for each that works, and fails at the first
# that does not. With $show, bash and perl add their socket's row of the kernel's table: where the connection really went.
protocols='tcp udp'
if has bash && ! bash -c ': </dev/tcp/127.0.0.1/none' 2>&1 | grep -q 'No such file'; then
  connect() {
    "$@" bash --norc -c 'exec 4< <(for ((i = 0; i < $3; i++)); do
        exec 3<>"/dev/$0/$1/$2" || exit
        if [ "$0" = udp ]; then printf "kp\0\0\0\1\0\0\0\0\0\0\2id\6server\0\0\20\0\3" >&3 && read -rn1 -u3 || exit; fi
        row=
        if [ "$4$i" = yes0 ]; then row=$(socket=$(readlink /proc/self/fd/3); grep -hsm1 " ${socket//[^0-9]/} " /proc/net/$0 /proc/net/${0}6); fi
        echo "ok $row"
        [ -z "$5" ] || sleep "$5"
      done)
      for ((i = 0; i < $3; i++)); do read -rt1 -u4 line || { kill $!; exit 1; }; echo "$line"; done' \
      "$protocol" "$address" "$port" "$left" "$show" "$pause"
  }
elif has perl && perl -MSocket=getaddrinfo -e 1 2>/dev/null; then
  connect() {
    "$@" perl -MSocket=getaddrinfo,SOCK_STREAM,SOCK_DGRAM -e '$| = 1; ($protocol, $address, $port, $left, $show, $pause) = @ARGV;
      $SIG{ALRM} = sub { exit 1 };
      $type = $protocol eq "udp" ? SOCK_DGRAM : SOCK_STREAM;
      (undef, $to) = getaddrinfo($address, $port, {socktype => $type});
      for (1 .. $left) {
        alarm 1;
        socket(S, $to->{family}, $type, 0) && connect(S, $to->{addr}) or exit 1;
        $type == SOCK_STREAM or syswrite(S, "kp\0\0\0\1\0\0\0\0\0\0\2id\6server\0\0\20\0\3") && sysread(S, $reply, 512) or exit 1;
        ($inode, @ARGV) = ((stat S)[1], </proc/net/$protocol*>);
        print "ok ", $show && $_ == 1 ? grep(/ $inode /, <>) : (), "\n";
        close S;
        select undef, undef, undef, $pause || 0;
      }' "$protocol" "$address" "$port" "$left" "$show" "$pause"
  }
elif protocols=tcp && has curl; then
  # Whatever the server makes of the request, the time of connecting stays zero unless there was a connection.
  connect() {
    case $("$@" curl -q -gsI --noproxy '*' -m 1 -o /dev/null -w '%{time_connect}' "http://${target#*/}/") in *[1-9]*) echo ok ;; *) false ;; esac
  }
elif has nc && nc -h 2>&1 | grep -qE '(^|[[:space:]])-z'; then
  connect() { "$@" nc -z -w 1 "$address" "$port" >/dev/null && echo ok; }
elif has socat; then
  connect() { "$@" socat -u /dev/null "TCP:${target#*/},connect-timeout=1" && echo ok; }
else
  protocols=''
fi
echo "protocols $protocols"

split() { protocol=${target%%/*} port=${target##*:} address=${target#*/}; address=${address%:*}; address=${address#\[}; address=${address%\]}; }

# count [COMMAND...] stops at the second failure, which already decides.
count() {
  good=0 bad=0 socket=''
  while left=$((tries - good - bad)) && [ "$left" -gt 0 ] && [ "$bad" -lt 2 ]; do
    answers=$(connect "$@" 2>/dev/null) || bad=$((bad + 1))
    while read -r word _ _ far _; do
      [ "$word" != ok ] || good=$((good + 1)) socket=${socket:-$far}
    done <<ANSWERS
$answers
ANSWERS
  done
  echo "tried $from $target $good $bad $socket"
}

# try FROM [COMMAND...] tries every target at once, through COMMAND.
try() {
  from=$1; shift
  for target in $targets; do
    split
    case $protocols in *"$protocol"*) count "$@" & ;; esac
  done
  wait
}

# pod_pids prints a process in each of the two oldest pods that have a network of their own.
pod_pids() {
  seen=' ' left=2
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
      uid=$(grep -om1 'pod[0-9a-f][-_0-9a-f]*' "/proc/$pid/cgroup")
      lines='shut-out'
      if nsenter "$enter" /bin/sh -c : 2>/dev/null; then lines=$(set -f; try "${uid:-pod$pid}" nsenter "$enter"); fi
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
