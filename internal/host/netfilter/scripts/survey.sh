# shellcheck shell=sh disable=SC2154
# Feeds what the kernel holds to summarise.awk, in sections that start with "= NAME". $detail is 0 for a summary,
# 1 for every object's name, 2 for their rules too, and 3 for the names and what IPVS mode does with a connection.

# section NAME COMMAND... keeps the command's errors apart from its output.
section() {
	echo "= $1"
	shift
	{ problem=$("$@" 2>&1 >&3) || printf '\n! %s\n' "${problem:-$1 failed}"; } 3>&1
}

fact() { printf '= facts\n%s\n' "$*"; }

# Asking the kernel about a subsystem loads its module. One that is not loaded holds nothing, and is left alone.
list_modules() {
	dormant=' '
	set -- "/lib/modules/$release/modules.dep" "/lib/modules/$release/modules.builtin"
	[ -r "$1" ] || return 0
	fact module-index
	# shellcheck disable=SC2013
	for match in $(grep -soHE "^[^:]*/($modules)\.ko" "$@"); do
		module=${match##*/} module=${module%.ko}
		echo "module $module"
		case $match in "$1":*) [ -d "/sys/module/$module" ] || dormant="$dormant$module " ;; esac
	done
}

loaded() { case $dormant in *" $1 "*) return 1 ;; esac; }

list_tools() {
	for name in perl ip flock ctr nft ipset ipvsadm conntrack nfacct; do
		if locate $name; then fact tool $name "$place"; fi
	done
	for name in nft legacy; do
		if locate_xtables $name; then fact tool iptables-$name "$place"; fi
	done
}

list_nftables() {
	tables=$(tool nft list tables) || return
	echo "$tables"
	[ "$detail" != 0 ] || return 0
	for family in ip ip6; do
		for name in kube-proxy kpmigrate-bridge; do
			case $tables in *"table $family $name"*)
				for map in service-ips service-nodeports; do tool nft list map $family $name $map || :; done
				;;
			esac
		done
	done
}

list_objects() {
	set --
	if loaded nf_tables; then set -- nftables; fi
	if loaded ip_set; then set -- "$@" ipsets; fi
	if loaded nfnetlink_acct; then set -- "$@" nfacct; fi
	if [ "$detail" != 0 ] && [ -f "$saved_list" ]; then set -- "$@" conntrack; fi
	# One process serves for all, and unlike an old nft it can read what a newer one wrote.
	if have perl && { large_tables=$(netlink list "$detail" "$large" "$@" 2>&1 >&3); } 3>&1; then return; fi
	large_tables=''
	for subject; do
		case $subject in
		nftables) locate nft && section nftables list_nftables ;;
		ipsets) locate ipset && section ipsets tool ipset save ;;
		nfacct) locate nfacct && section nfacct tool nfacct list ;;
		conntrack) locate conntrack && for family in ipv4 ipv6; do section conntrack tool conntrack -L -f $family -p udp; done ;;
		esac || fact unseen "$subject"
	done
}

# Any of the tables may be absent.
list_nftables_rules() {
	echo '= listing'
	for name in kube-proxy kpmigrate-bridge; do
		for family in ip ip6; do proxys_nft list table $family $name; done
	done
}

save_nft() {
	case $large_tables in *"large $1"*) [ "$detail" != 2 ] && bulk outline "$1" "$owned" && return ;; esac
	tool "$multi" "$1-save"
}

list_iptables() {
	if loaded nf_tables; then
		if locate_xtables nft; then
			section "$1-nft" save_nft "$1"
		else
			fact unseen "$1-nft"
			if have perl; then section "$1-nft" netlink chains "$1"; fi
		fi
	fi
	# Naming a table that is not in this list would create it.
	[ -r "/proc/net/$2_tables_names" ] || return 0
	while read -r table; do
		legacy=yes
		if locate_xtables legacy; then
			section "$1-legacy" tool "$multi" "$1-save" -t "$table" </dev/null
		else
			fact unseen "$1-legacy"
		fi
	done <"/proc/net/$2_tables_names"
}

# The proxy writes to whichever back end "iptables" means in its own root and PATH.
ask_proxy_backend() {
	path=$(tr '\0' '\n' <"/proc/$proxy/environ" | sed -n 's/^PATH=//p')
	chroot=$(command -v chroot)
	case $(PATH=$path "$chroot" "$root" iptables -V) in
	*nf_tables*) fact proxy-backend nft ;;
	iptables*) fact proxy-backend legacy ;;
	esac
}

list_ipvs() {
	if [ -e /proc/sys/net/ipv4/conf/kube-ipvs0 ]; then fact link; fi
	if [ -e /proc/net/ip_vs ]; then section ipvs cat /proc/net/ip_vs; fi
	if [ -e /proc/net/ip_vs ] || [ -f "$saved_list" ]; then section addresses tool ip -o addr; fi
}

list_settings() {
	for name in conf/all/route_localnet conf/all/arp_ignore conf/all/arp_announce vs/conntrack; do
		if read -r value 2>/dev/null <"/proc/sys/net/ipv4/$name"; then fact sysctl "$name" "$value"; fi
	done
	for file in /etc/cni/net.d/*.conf /etc/cni/net.d/*.conflist /etc/cni/net.d/*.json; do
		if [ -f "$file" ] && grep -qs '"KUBE-MARK-MASQ"' "$file"; then fact cni "$file"; fi
	done
}

gather() {
	legacy=''
	read -r release </proc/sys/kernel/osrelease
	fact kernel "$release"
	if [ -n "$proxy" ]; then fact proxy "$proxy"; fi
	if [ -n "${image:-}" ] && [ -z "$root" ]; then section image cannot_mount; fi
	if [ -e /proc/sys/net/ipv6 ]; then fact offers ipv6; fi
	list_modules
	list_tools
	list_objects
	if [ "$detail" = 2 ] && loaded nf_tables && locate nft; then list_nftables_rules; fi
	if [ -n "$proxy" ] || [ -z "${not_none:-}" ] || ! only_mode none; then
		list_iptables iptables ip
		list_iptables ip6tables ip6
	fi
	if [ -n "$legacy" ] && [ "$root" = "/proc/$proxy/root" ]; then ask_proxy_backend; fi
	list_ipvs
	list_settings
	if [ -f "$saved_list" ]; then section saved cat "$saved_list"; fi
	echo '= end'
}

cannot_mount() { echo "$mount_problem" >&2 && false; }

# only_mode MODE is a glance, which costs the same however many Services there are. In doubt it fails.
only_mode() {
	[ ! -e /proc/sys/net/ipv4/conf/kube-ipvs0 ] && [ ! -e "$saved_list" ] || return
	for file in /proc/net/ip_tables_names /proc/net/ip6_tables_names; do
		if [ -r "$file" ] && read -r _ <"$file"; then return 1; fi
	done
	read -r release </proc/sys/kernel/osrelease
	case $1 in
	iptables) set -- "$not_iptables" nf_tables ip_set ;;
	nftables) set -- "$not_nftables" nf_tables ip_set nfnetlink_acct ;;
	none) set -- "$not_none" nf_tables ip_set nfnetlink_acct ;;
	*) return 1 ;;
	esac
	names=$1 subsystems=''
	shift
	for module; do
		if [ -d "/sys/module/$module" ] || ! grep -qs "/$module\.ko" "/lib/modules/$release/modules.dep"; then subsystems="$subsystems $module"; fi
	done
	netlink glance "$subsystems" "$names"
}

if [ -n "${expected_mode:-}" ] && only_mode "$expected_mode"; then
	echo rules-unread
	exit
fi
if [ -n "${image:-}" ]; then mount_image "$image" || mount_problem=$problem; fi
gather 2>/dev/null | awk -v detail="$detail" -v owned="$owned" "$summarise_awk" ||
	echo 'nf failed netfilter awk is missing or broken'
