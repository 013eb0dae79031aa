# Feeds what the kernel holds to summarise.awk, in sections that start with "= NAME". It changes nothing, and loads no
# kernel module.
# Input:  $detail       0 for a summary, 1 for every object's name, 2 for their rules too, and 3 for the names and what
#                       IPVS mode does with a connection
#         $owned, $modules, $large, $summarise_awk; and $not_iptables, $not_nftables and $not_none, for only_mode
# Output: the lines of summarise.awk; from glance, those of links.sh and "rules-unread"
# shellcheck shell=sh disable=SC2154

read -r release </proc/sys/kernel/osrelease

# section NAME COMMAND... prints the command's errors after a "!", if it fails.
section() {
  echo "= $1"
  shift
  { problem=$("$@" 2>&1 >&3) || printf '\n! %s\n' "${problem:-$1 failed}"; } 3>&1
}

# fact WORD... has summarise.awk pass a line on as it is.
fact() { printf '= facts\n%s\n' "$*"; }

# Asking the kernel about a subsystem loads its module. One that is not loaded holds nothing, and is left alone.
list_modules() {
  dormant=' '
  loadable=/lib/modules/$release/modules.dep
  [ -r "$loadable" ] || return 0
  fact module-index
  # shellcheck disable=SC2013
  for match in $(grep -soHE "^[^:]*/($modules)\.ko" "$loadable" "/lib/modules/$release/modules.builtin"); do
    module=${match##*/}
    module=${module%.ko}
    echo "module $module"
    if [ "${match%%:*}" = "$loadable" ] && [ ! -d "/sys/module/$module" ]; then dormant="$dormant$module "; fi
  done
}

loaded() { case $dormant in *" $1 "*) return 1 ;; esac; }

# report_tool NAME PROGRAM
report_tool() {
  if has "$2"; then fact tool "$1" host; fi
  if image_has "$2"; then fact tool "$1" image; fi
}

list_tools() {
  if find_interpreter; then fact tool netlink host; fi
  for name in ip flock ctr nft ipset ipvsadm conntrack nfacct; do
    report_tool $name $name
  done
  for backend in nft legacy; do
    locate_xtables $backend
    report_tool iptables-$backend "$multi"
  done
}

list_nftables() {
  tables=$(tool nft list tables) || return
  echo "$tables"
  [ "$detail" != 0 ] || return 0
  for table in 'ip kube-proxy' 'ip6 kube-proxy' 'ip kpmigrate-bridge' 'ip6 kpmigrate-bridge'; do
    case $tables in *"table $table"*) ;; *) continue ;; esac
    tool nft "list map $table service-ips" || :
    tool nft "list map $table service-nodeports" || : # a diversion has none
  done
}

# list_with_tool SUBJECT fails if there is no program for it.
list_with_tool() {
  case $1 in
    nftables) locate nft && section nftables list_nftables ;;
    ipsets) locate ipset && section ipsets tool ipset save ;;
    nfacct) locate nfacct && section nfacct tool nfacct list ;;
    conntrack)
      locate conntrack || return
      section conntrack tool conntrack -L -f ipv4 -p udp
      section conntrack tool conntrack -L -f ipv6 -p udp
      ;;
  esac
}

# list_objects sets $objects to what the netlink client printed. One process serves for all subjects, and unlike an old
# nft it can read what a newer one wrote. It sets $no_trace if a summary finds no proxy, and nothing that one has left.
list_objects() {
  objects='' no_trace=''
  set --
  if loaded nf_tables; then set -- nftables; fi
  if loaded ip_set; then set -- "$@" ipsets; fi
  if loaded nfnetlink_acct; then set -- "$@" nfacct; fi
  if [ "$detail" != 0 ] && [ -f "$saved_list" ]; then set -- "$@" conntrack; fi
  if ! find_interpreter; then
    for subject; do
      list_with_tool "$subject" || fact unseen "$subject"
    done
  elif [ -z "$proxy" ] && [ "$detail" = 0 ] && objects=$(if_only_mode none list "$detail" "$large" "$@"); then
    no_trace=yes
    printf '%s\n' "$objects"
  elif objects=$(netlink list "$detail" "$large" "$@" 2>&1); then
    printf '%s\n' "$objects"
  else
    # The error is among what it printed, in a line of its own.
    printf '= netlink\n! %s\n' "$(printf '%s\n' "$objects" | grep '^netlink: ' || echo "$interpreter failed")"
  fi
}

# Any of the tables may be absent. Go takes a listing that lacks its last line for a failure.
list_nftables_rules() {
  echo '= listing'
  for table in 'ip kube-proxy' 'ip6 kube-proxy' 'ip kpmigrate-bridge' 'ip6 kpmigrate-bridge'; do
    tool nft "list table $table" 2>/dev/null
  done
}

# save_nft iptables|ip6tables
save_nft() {
  case $objects in
    *"large $1"*) [ "$detail" != 2 ] && bulk outline "$1" "$owned" && return ;;
  esac
  tool xtables-nft-multi "$1-save"
}

# list_iptables ip|ip6 sets $legacy if that back end has a table.
list_iptables() {
  command=$1tables
  if loaded nf_tables && locate_xtables nft; then
    section "$command-nft" save_nft "$command"
  elif loaded nf_tables; then
    fact unseen "$command-nft"
    if find_interpreter; then section "$command-nft" netlink chains "$command"; fi
  fi
  for table in nat filter mangle raw security; do
    has_legacy_table "$1" $table || continue
    legacy=yes
    if locate_xtables legacy; then
      section "$command-legacy" tool "$multi" "$command-save" -t $table
    else
      fact unseen "$command-legacy"
    fi
  done
}

list_ipvs() {
  if [ -e /proc/sys/net/ipv4/conf/kube-ipvs0 ]; then fact link; fi
  if [ -e /proc/net/ip_vs ]; then section ipvs cat /proc/net/ip_vs; fi
  if [ -e /proc/net/ip_vs ] || [ -f "$saved_list" ]; then section addresses tool ip -o addr; fi
}

list_settings() {
  for name in conf/all/route_localnet conf/all/arp_ignore conf/all/arp_announce vs/conntrack; do
    if [ -r "/proc/sys/net/ipv4/$name" ] && read -r value <"/proc/sys/net/ipv4/$name"; then fact sysctl "$name" "$value"; fi
  done
  for file in /etc/cni/net.d/*.conf /etc/cni/net.d/*.conflist /etc/cni/net.d/*.json; do
    if [ -f "$file" ] && grep -qs '"KUBE-MARK-MASQ"' "$file"; then fact cni "$file"; fi
  done
}

gather() {
  legacy=''
  fact kernel "$release"
  if [ -n "$proxy" ]; then fact proxy "$proxy"; fi
  if [ -n "$mount_problem" ]; then printf '= image\n! %s\n' "$mount_problem"; fi
  if [ -e /proc/sys/net/ipv6 ]; then fact offers ipv6; fi
  list_modules
  list_tools
  list_objects
  if [ "$detail" = 2 ] && loaded nf_tables && locate nft; then list_nftables_rules; fi
  # On a host with no proxy and no trace of one, the rules are its replacement's, and may be many.
  if [ -z "$no_trace" ]; then
    list_iptables ip
    list_iptables ip6
  fi
  if [ -n "$legacy" ]; then
    backend=$(proxy_backend)
    [ -z "$backend" ] || fact proxy-backend "$backend"
  fi
  list_ipvs
  list_settings
  if [ -f "$saved_list" ]; then section saved cat "$saved_list"; fi
  echo '= end'
}

# if_only_mode iptables|nftables|none COMMAND ARGUMENT... runs a command of the netlink client's if the kernel holds nothing
# of any other mode. One process does both, and the first part costs the same however many Services there are. In doubt it
# fails, and the whole survey then shows what the trouble is.
if_only_mode() {
  [ ! -e /proc/sys/net/ipv4/conf/kube-ipvs0 ] && [ ! -e "$saved_list" ] || return
  for file in /proc/net/ip_tables_names /proc/net/ip6_tables_names; do
    if [ -r "$file" ] && read -r _ <"$file"; then return 1; fi
  done
  case $1 in
    iptables) names=$not_iptables suspects='nf_tables ip_set' ;;
    nftables) names=$not_nftables suspects='nf_tables ip_set nfnetlink_acct' ;;
    none) names=$not_none suspects='nf_tables ip_set nfnetlink_acct' ;;
    *) return 1 ;;
  esac
  shift
  subsystems=''
  for module in $suspects; do
    if ! is_dormant "$module"; then subsystems="$subsystems $module"; fi
  done
  netlink glance "$subsystems" "$names" "$@" 2>/dev/null
}

# is_dormant MODULE: it could be loaded, and is not.
is_dormant() {
  [ ! -d "/sys/module/$1" ] && [ -r "/lib/modules/$release/modules.dep" ] && grep -q "/$1\.ko" "/lib/modules/$release/modules.dep"
}

# glance MODE stands for both check_links and survey where the kernel holds nothing but that mode. Elsewhere it prints
# nothing and fails.
glance() {
  choose_links "$1"
  found=$(if_only_mode "$1" links "$families" "$links") || return
  printf '%s\n' "$found" rules-unread
}

# survey IMAGE comes after use_proxy or find_proxy. It mounts the image, if it is given one.
survey() (
  mount_problem=''
  if [ -n "$1" ] && ! mount_image "$1"; then mount_problem=${problem:-ctr failed}; fi
  gather | awk -v detail="$detail" -v owned="$owned" "$summarise_awk" || echo 'nf failed netfilter awk is missing or broken'
)
