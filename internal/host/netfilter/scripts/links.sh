# Looks at the few rules that every connection to a Service passes. Its cost does not grow with the Services.
# Input:  $iptables_links and $nftables_links, as words TABLE/CHAIN/TARGET
# Output: rules IPv4|IPv6 present|missing CHAIN TARGET
#         rules-unchecked REASON
# shellcheck shell=sh disable=SC2154

# check_links MODE PID
check_links() (
  use_proxy "$2"
  choose_links "$1"
  backend=nft
  if [ "$1" != nftables ] && { has_legacy_table ip nat || has_legacy_table ip6 nat; }; then
    backend=$(proxy_backend)
  fi
  if [ "$backend" = nft ] && find_interpreter; then
    { problem=$(netlink links "$families" "$links" 2>&1 >&3); } 3>&1 || echo "rules-unchecked $problem"
  elif [ -z "$backend" ]; then
    echo 'rules-unchecked the host has both back ends of iptables, and the proxy cannot be asked which it uses'
  else
    for family in $families; do
      list_links "$1" "$family" 2>&1 | find_links "$family"
    done
  fi
)

# choose_links MODE sets $families and $links.
choose_links() {
  families=IPv4 links=$iptables_links
  if has_global_ipv6; then families='IPv4 IPv6'; fi
  if [ "$1" = nftables ]; then links=$nftables_links; fi
}

has_global_ipv6() {
  global_scope=00
  [ -r /proc/net/if_inet6 ] || return
  while read -r _ _ _ scope _; do
    [ "$scope" != $global_scope ] || return 0
  done </proc/net/if_inet6
  return 1
}

# list_links MODE FAMILY prints the chains that $links name, and "failed" after an error.
list_links() {
  ip=ip
  [ "$2" = IPv4 ] || ip=ip6
  if [ "$1" = nftables ]; then
    # nft 1.0.6 gets several list commands in one call wrong.
    for chain in nat-prerouting nat-output nat-postrouting services; do
      tool nft -t list chain $ip kube-proxy $chain || echo failed
    done
  elif [ "$backend" = legacy ]; then
    locate_xtables legacy
    ! has_legacy_table $ip nat || tool "$multi" ${ip}tables-save -t nat || echo failed
  else
    for chain in PREROUTING OUTPUT POSTROUTING; do
      tool xtables-nft-multi ${ip}tables -t nat -S $chain || echo failed
    done
    # In IPVS mode the first rule leads nowhere, and the chain is short.
    first=1
    [ "$1" = iptables ] || first=''
    tool xtables-nft-multi ${ip}tables -t nat -S KUBE-SERVICES $first || echo failed
  fi
}

# find_links FAMILY reads what list_links printed. iptables 1.8.9 calls a chain that does not exist incompatible.
find_links() {
  awk -v family="$1" -v links="$links" '
    BEGIN { count = split(links, link, " ") }
    /No chain|does not exist|incompatible|No such file or directory; did|^Error: No such file/ { absent = 1 }
    $0 == "failed" { failed = 1; problem = last; next }
    { last = $0 }
    $1 == "chain" { chain = $2; next }
    $1 == "-A" { chain = $2; $2 = "" }
    $1 != "-N" && $1 != "table" && !/^:/ {
      for (i = 1; i <= count; i++) {
        split(link[i], part, "/")
        if (chain == part[2] && index($0, part[3])) found[i] = 1
      }
    }
    END {
      if (failed && !absent) { print "rules-unchecked " problem; exit }
      for (i = 1; i <= count; i++) {
        split(link[i], part, "/")
        print "rules", family, (found[i] ? "present" : "missing"), part[2], part[3]
      }
    }'
}
