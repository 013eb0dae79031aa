# shellcheck shell=sh disable=SC2034,SC2154
# Finds the running proxy, and the programs that the other scripts call: the host's own, or else its image's.

state_dir=/var/lib/kpmigrate
saved_list=$state_dir/netfilter
proxy='' root=''

have() { command -v "$1" >/dev/null 2>&1; }
netlink() { perl -e "$netlink_pl" -- "$@"; }

for pid in ${proxies_found-$(proxy_pids)}; do
	proxy=$pid
	if privileged "$pid"; then root=/proc/$pid/root; fi
done
[ -n "$proxy${proxies_found+found}" ] || { proxy=$(disguised_proxies); proxy=${proxy%% *}; }

# mount_image REFERENCE makes an image that containerd holds the source of tools until the script ends.
mount_image() {
	mounted=/run/kpmigrate-image
	if [ -d $mounted ]; then unmount_image; fi
	trap unmount_image EXIT
	trap 'exit 1' HUP INT PIPE TERM
	mkdir -p $mounted
	problem=$(ctr -n k8s.io images mount --rw -- "$1" $mounted 2>&1) || return
	root=$mounted
	mkdir -p "$root/run"
}

unmount_image() {
	ctr -n k8s.io images unmount --rm "$mounted" >/dev/null 2>&1
	rmdir "$mounted" 2>/dev/null
}

# locate PROGRAM sets $place to host or image.
locate() {
	place=host
	have "$1" && return
	place=image
	image_has "$1"
}

image_has() {
	[ -n "$root" ] && have chroot || return
	for dir in usr/sbin usr/bin sbin bin; do
		if [ -x "$root/$dir/$1" ] || [ -L "$root/$dir/$1" ]; then return 0; fi
	done
	return 1
}

in_image() {
	chroot=$(command -v chroot)
	PATH=/usr/sbin:/usr/bin:/sbin:/bin "$chroot" "$root" "$@"
}

tool() { if have "$1"; then "$@"; else in_image "$@"; fi; }

# An nft older than the one that wrote a rule may misread it.
proxys_nft() { if image_has nft; then in_image nft "$@"; else nft "$@"; fi; }

# bulk ARGUMENT... runs a command of bulk.pl, after locate_xtables nft.
bulk() {
	have perl || return
	if have "$multi"; then set -- "$@" "$multi"; else set -- "$@" "$(command -v chroot)" "$root" "$multi"; fi
	perl -e "$netlink_pl$bulk_pl" -- "$@" 2>/dev/null
}

# locate_xtables BACKEND sets $multi as well. Plain iptables is of no use: it is only one of the two back ends.
locate_xtables() {
	multi=xtables-$1-multi
	if [ "$1" = legacy ] && ! have "$multi" && have xtables-multi; then multi=xtables-multi; fi
	locate "$multi"
}
