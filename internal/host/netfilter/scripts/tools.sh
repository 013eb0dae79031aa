# Finds the running proxy, and the programs that the other scripts call: the host's own, or those of the proxy's image.
# Input:  $netlink_pl, $netlink_py and $bulk_pl, the texts of those files
# Output: none
# shellcheck shell=sh disable=SC2034,SC2154

saved_list=$home/netfilter

# use_proxy PID... sets $proxy to the last, and $root to its files if they can be trusted.
use_proxy() {
  proxy='' root=''
  for proxy; do
    if privileged "$proxy"; then root=/proc/$proxy/root; fi
  done
}

# find_proxy is use_proxy for a script that has not looked for the processes yet.
find_proxy() {
  # shellcheck disable=SC2046
  use_proxy $(proxy_pids)
  if [ -z "$proxy" ]; then
    proxy=$(disguised_proxies)
    proxy=${proxy%% *}
  fi
}

# mount_image REFERENCE makes an image that containerd holds the source of programs until the shell ends. If it fails,
# $problem says why.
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

# It also runs where the mount has failed, so its errors mean nothing.
unmount_image() {
  ctr -n k8s.io images unmount --rm "$mounted" >/dev/null 2>&1
  rmdir "$mounted" 2>/dev/null
}

image_has() {
  [ -n "$root" ] && has chroot || return
  for dir in usr/sbin usr/bin sbin bin; do
    if [ -x "$root/$dir/$1" ] || [ -L "$root/$dir/$1" ]; then return 0; fi
  done
  return 1
}

# locate PROGRAM sets $place to host or image, and fails if it is in neither.
#
# Rules in nf_tables are read and written with the programs that the proxy uses. iptables 1.8.7 prints a rule of
# 1.8.8's without its port and mark matches (kubernetes#112477), and what a newer nft writes can crash an older one.
locate() {
  case $1 in
    nft | xtables-nft-multi) image_has "$1" && place=image && return ;;
  esac
  has "$1" && place=host && return
  image_has "$1" && place=image
}

# locate_xtables BACKEND sets $multi as well. Plain iptables is of no use: it is only one of the two back ends.
locate_xtables() {
  multi=xtables-$1-multi
  if [ "$1" = legacy ] && ! has "$multi" && has xtables-multi; then multi=xtables-multi; fi
  locate "$multi"
}

# in_image PATH PROGRAM ARGUMENT... needs no shell there, and the official image has none.
in_image() (
  chroot=$(command -v chroot)
  PATH=$1
  shift
  exec "$chroot" "$root" "$@"
)

# tool PROGRAM ARGUMENT... runs the program where locate finds it.
tool() {
  if locate "$1" && [ "$place" = image ]; then
    in_image /usr/sbin:/usr/bin:/sbin:/bin "$@"
  else
    "$@"
  fi
}

# netlink COMMAND ARGUMENT... runs the netlink client, and fails on a host that cannot.
netlink() {
  find_interpreter || return
  if [ "$interpreter" = perl ]; then
    perl -e "$netlink_pl" -- "$@"
  else
    python3 -ISc "$netlink_py" "$@"
  fi
}

# bulk COMMAND ARGUMENT... runs bulk.pl, and fails on a host that cannot.
bulk() {
  find_interpreter && [ "$interpreter" = perl ] && locate_xtables nft || return
  if [ "$place" = image ]; then set -- "$@" "$(command -v chroot)" "$root"; fi
  perl -e "$netlink_pl$bulk_pl" -- "$@" "$multi"
}

# has_legacy_table ip|ip6 TABLE: naming a table to iptables-legacy would create it.
has_legacy_table() {
  [ -r "/proc/net/$1_tables_names" ] || return
  while read -r name; do
    [ "$name" != "$2" ] || return 0
  done <"/proc/net/$1_tables_names"
  return 1
}

# proxy_backend prints nft or legacy: whichever "iptables" means in the proxy's own root and PATH. It prints nothing
# where there is no proxy to ask.
proxy_backend() {
  [ "$root" = "/proc/$proxy/root" ] || return 0
  case $(in_image "$(tr '\0' '\n' <"/proc/$proxy/environ" | sed -n 's/^PATH=//p')" iptables -V 2>&1) in
    'iptables v'*nf_tables*) echo nft ;;
    'iptables v'*) echo legacy ;;
  esac
}
