# Takes every bridge and diversion of ours out of the kernel. It goes by their names alone, since a node runs it when it
# no longer hears from the run.
# Input:  $tool_image, the proxy's image or nothing
# Output: none. It exits with 0 only if it could look everywhere and nothing is left.
# shellcheck shell=sh disable=SC2154

# The bridge was loaded with the host's programs or the proxy's. Where both lack one, there can be no such bridge.
lacks() {
  [ -z "$root" ] || return 0
  echo "cannot look for a bridge: the host has no $1, and the proxy's is out of reach" >&2
  status=1
}

withdraw_nftables() {
  for table in 'ip kpmigrate-bridge' 'ip6 kpmigrate-bridge'; do
    if find_interpreter; then
      echo "nftable $table" | netlink delete || status=1
    elif locate nft; then
      tool nft "add table $table; delete table $table" || status=1
    else
      lacks nft
    fi
  done
}

# withdraw_chains COMMAND BACKEND TABLE
withdraw_chains() {
  if ! locate_xtables "$2"; then
    lacks "iptables-$2"
    return
  fi
  listing=$(tool "$multi" "$1-save" -t "$3") || status=1
  case $listing in *:KPMIG-*) ;; *) return ;; esac
  restore "$1" "$2" <<TRANSACTION
*$3
$(printf '%s\n' "$listing" | awk '
  /^:KPMIG-/ { chain[++chains] = substr($1, 2) }
  $1 == "-A" && $2 !~ /^KPMIG-/ && $NF ~ /^KPMIG-/ { jump[++jumps] = substr($0, 4) }
  END {
    for (i = chains; i > 0; i--) print ":" chain[i] " - [0:0]"
    for (i = 1; i <= jumps; i++) print "-D " jump[i]
    for (i = 1; i <= chains; i++) print "-X " chain[i]
  }')
COMMIT
TRANSACTION
}

find_proxy
if [ -z "$root" ] && [ -n "$tool_image" ] && has ctr; then
  mount_image "$tool_image" || echo "cannot mount $tool_image: $problem" >&2
fi
families=ip
[ ! -e /proc/net/if_inet6 ] || families='ip ip6'

# Listing a large table takes iptables-nft minutes, so the chains by which traffic enters a bridge are emptied first.
# That fails where there is none.
if locate_xtables nft; then
  for ip in $families; do
    tool "$multi" "${ip}tables" -t nat -F KPMIG-SERVICES
    tool "$multi" "${ip}tables" -t nat -F KPMIG-POSTROUTING
    tool "$multi" "${ip}tables" -t filter -F KPMIG-FORWARD
  done 2>/dev/null
fi
withdraw_nftables
prefer_source
for ip in $families; do
  for table in nat filter; do
    if has_legacy_table "$ip" $table; then withdraw_chains "${ip}tables" legacy $table; fi
    withdraw_chains "${ip}tables" nft $table
  done
done
exit "$status"
