# The steps of which Go composes a change. A step that fails sets $status, and the others still run.
# Input:  the calls that follow this file, each with its lines on standard input
# Output: none
# shellcheck shell=sh disable=SC2154

status=0

# begin REMOVAL IMAGE: a removal must not race with a proxy that has come back.
begin() {
  find_proxy
  if [ -n "$1" ] && [ -n "$proxy" ]; then fail "kube-proxy is running again (process $proxy)"; fi
  if [ -n "$2" ] && ! mount_image "$2"; then fail "cannot mount $2: $problem"; fi
}

# Nothing is deleted unless the list is safely in place.
save_list() {
  mkdir -p "$home" && cat >"$saved_list.new" && mv -f "$saved_list.new" "$saved_list" || exit
}

forget_list() {
  [ $status = 0 ] || return
  rm -f "$saved_list.new" "$saved_list" || status=1
  rmdir "$home" 2>/dev/null # only if nothing else is there
}

delete_link() { tool ip link delete kube-ipvs0 || status=1; }

# prefer_source [ADDRESS] has the node connect to the addresses on kube-ipvs0 from this one, or as usual again. As usual
# means from the Service's own address, and such a connection breaks when the interface goes. The kernel's routes stay
# behind ours. BusyBox does not print the protocol number, which keeps us from deleting any other.
prefer_source() {
  [ -e /proc/sys/net/ipv4/conf/kube-ipvs0 ] || return 0
  commands=$(ip -4 route show table local dev kube-ipvs0 | awk -v from="${1:-}" '
    $1 == "local" { if (index($0 " ", " src " $2 " ")) bound[$2]; else ours[$2] }
    END {
      rest = " dev kube-ipvs0 table local proto 107"
      for (a in ours) if (from == "" || !(a in bound)) print "route delete local " a rest
      for (a in bound) if (from != "" && !(a in ours)) print "route prepend local " a rest " src " from
    }')
  [ -n "$commands" ] || return 0
  case $(ip -V 2>&1) in
    *iproute2*) printf '%s\n' "$commands" | ip -batch - ;;
    *) printf '%s\n' "$commands" | while read -r words; do ip $words || exit; done ;;
  esac || status=1
}

# restore COMMAND BACKEND [bulk] applies one table's transaction.
restore() {
  locate_xtables "$2"
  # shellcheck disable=SC3013
  if [ -n "${3:-}" ]; then
    input=$(cat)
    printf '%s\n' "$input" | bulk prune "$1" || printf '%s\n' "$input" | tool "$multi" "$1-restore" --noflush --wait 30
  elif [ "$2" = legacy ] && [ "$place" = image ] && ! [ "$root/run/xtables.lock" -ef /run/xtables.lock ]; then
    # The image's program would lock a file of its own, which nothing on the host looks at.
    { tool flock 9 && tool "$multi" "$1-restore" --noflush --wait 30; } 9>>/run/xtables.lock
  else
    tool "$multi" "$1-restore" --noflush --wait 30
  fi >/dev/null || status=1
}

# load_nftables applies one transaction. In the image, nft could not open /dev/stdin: its /proc shows other processes.
load_nftables() {
  base='' input=/run/kpmigrate-bridge
  if image_has nft; then base=$root; fi
  [ -w "$base/run" ] || input=/dev/shm/kpmigrate-bridge
  rm -f "$base$input"
  (set -C && cat >"$base$input") && tool nft -f $input || status=1
  rm -f "$base$input"
}

# The kernel lets go of a deleted rule's sets and counters a moment after the transaction.
when_free() { tool "$@" 2>/dev/null || { sleep 1 && tool "$@"; }; }

# delete_flows ADDRESS PORT: conntrack fails where there is nothing to delete.
delete_flows() {
  case $1 in *:*) family=ipv6 ;; *) family=ipv4 ;; esac
  problem=$(tool conntrack -D -f $family -p udp --orig-dst "$1" --orig-port-dst "$2" 2>&1 >/dev/null) && return
  case $problem in *" 0 flow entries"*) return 0 ;; esac
  echo "$problem" >&2
  return 1
}

# delete KIND reads one object a line, as the netlink client's delete does.
delete() {
  if find_interpreter; then
    netlink delete || status=1
  elif [ "$1" = server ]; then
    awk '{ print "-D --" $2 "-service " ($3 ~ /:/ ? "[" $3 "]" : $3) ":" $4 }' | tool ipvsadm --restore || status=1
  else
    while read -r kind first second; do
      case $kind in
        nftable) tool nft delete table "$first" "$second" ;;
        set) when_free ipset destroy "$first" ;;
        counter) when_free nfacct delete "$first" ;;
        flow) delete_flows "$first" "$second" ;;
      esac </dev/null || status=1
    done
  fi
}
