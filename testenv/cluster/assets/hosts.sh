#!/bin/bash
# Builds the root file system of one kind of host from Debian's packages. Usage: hosts.sh KIND OUT_DIR
#
# The packages are only unpacked, which takes seconds where installing them takes minutes. The little that a node needs
# of their install scripts is done here. Package lists are kept in OUT_DIR/../lists.
set -euo pipefail
kind=$1
out=$2
root=$out.partial
debs=$out.debs
libraries=usr/lib/x86_64-linux-gnu

# What every server has, whatever its distribution.
server=(base-files bash coreutils curl diffutils findutils grep gzip hostname iproute2 kmod mount netbase openssh-server procps sed tar util-linux)

debian11() { debian bullseye; }
debian12() { debian bookworm; }
debian13() { debian trixie; }

debian() { # SUITE
  unpack "$1" "${server[@]}" conntrack dash debianutils iptables mawk nftables perl-base
  link_iptables
  ln -sf mawk "$root/usr/bin/awk"
  ln -sf dash "$root/usr/bin/sh"
}

# RHEL 9's minimal installation has Python and nft, and neither Perl nor iptables.
rhel() {
  unpack bookworm "${server[@]}" gawk nftables python3
  rm -f "$root"/usr/bin/{perl*,dash}
  ln -sf gawk "$root/usr/bin/awk"
  ln -sf bash "$root/usr/bin/sh"
  # Python would otherwise write its byte code at first use, and a test would take that for a leftover.
  chroot "$root" /usr/bin/python3 -m compileall -q /usr/lib/python3.11
  name_system 'Like RHEL'
}

# Flatcar has no interpreter but bash, which is built with --disable-net-redirections.
flatcar() {
  unpack bookworm "${server[@]}" conntrack gawk ipset iptables nftables
  rm -f "$root"/usr/bin/{perl*,dash}
  link_iptables
  ln -sf gawk "$root/usr/bin/awk"
  ln -sf bash "$root/usr/bin/sh"
  # bash knows /dev/tcp and /dev/udp by these two patterns. Without them it looks for files, as Flatcar's does.
  LC_ALL=C sed -i 's,/dev/\(tcp\|udp\)/\*/\*,/dev/---/*/*,g' "$root/usr/bin/bash"
  touch "$root/etc/lab-read-only-usr"
  name_system 'Like Flatcar'
}

busybox() {
  local applet
  unpack bookworm busybox netbase openssh-server
  find "$root"/usr/{bin,sbin} -mindepth 1 ! -name busybox ! -name sshd -delete
  for applet in $(chroot "$root" /usr/bin/busybox --list); do
    [ "$applet" = busybox ] || ln -s busybox "$root/usr/bin/$applet"
  done
  name_system 'BusyBox'
}

# Prints the address from which this machine takes Debian's packages.
machine_mirror() {
  # shellcheck disable=SC2016 # The variable is apt's.
  apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Identifier: Packages' | sed -n 1p
}

find_mirror() {
  mirror=${TESTENV_DEBIAN_MIRROR:-$(machine_mirror)}
  if [ -z "$mirror" ]; then
    apt-get -qq update
    mirror=$(machine_mirror)
  fi
  if [ -z "$mirror" ]; then
    echo "apt has no source of Debian's packages here: set TESTENV_DEBIAN_MIRROR to the address of one" >&2
    exit 1
  fi
}

# Downloads packages and all that they depend on. apt keeps the machine's settings, such as a proxy, but not its state.
download() { # SUITE PACKAGE...
  local suite=$1 lists=${out%/*}/lists/$1
  shift
  find_mirror
  mkdir -p "$lists/partial" "$debs/partial"
  echo "deb [arch=amd64 target=Packages signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$debs/sources.list"
  cat >"$debs/apt.conf" <<CONF
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
APT::Install-Recommends "false";
APT::Sandbox::User "root";
Dir::Cache "$debs";
Dir::Cache::Archives "$debs";
Dir::Etc::SourceList "$debs/sources.list";
Dir::Etc::SourceParts "/dev/null";
Dir::State::Lists "$lists";
Dir::State::extended_states "$debs/extended_states";
Dir::State::status "/dev/null";
CONF
  apt-get -c "$debs/apt.conf" -qq --error-on=any update
  apt-get -c "$debs/apt.conf" -qq --download-only install "$@"
}

unpack() { # SUITE PACKAGE...
  local dir deb
  download "$@"
  for dir in bin sbin lib lib64; do
    mkdir -p "$root/usr/$dir"
    ln -s "usr/$dir" "$root/$dir"
  done
  for deb in "$debs"/*.deb; do
    dpkg-deb --fsys-tarfile "$deb" |
      tar -xC "$root" --keep-directory-symlink --exclude=./usr/share/{doc,info,locale,man} --exclude=gconv
  done
  # No systemd runs on a node, and kubeadm would try to use one that it finds.
  rm -f "$root"/usr/bin/{systemctl,systemd-run}
}

# The node chooses its back end in /etc/alternatives.
link_iptables() {
  local program
  for program in ip{,6}tables{,-save,-restore}; do ln -sf "/etc/alternatives/$program" "$root/usr/sbin/$program"; done
}

name_system() { # NAME
  rm -f "$root"/etc/{debian_version,os-release}
  printf 'ID=%s\nPRETTY_NAME="%s"\n' "$kind" "$1" | tee "$root/usr/lib/os-release" >"$root/etc/os-release"
}

# Every kind runs the machine's containerd, since Debian 11's is too old for any kubelet that we test. That takes a
# C library at least as new as the machine's.
add_container_runtime() {
  local theirs ours
  cp /usr/bin/{containerd,containerd-shim-runc-v2,ctr} "$(command -v runc)" "$root/usr/bin/"
  mkdir -p "$root/usr/lib/cni"
  cp /usr/lib/cni/{host-local,loopback,portmap,ptp} "$root/usr/lib/cni/"
  [ -e "$root/$libraries/libseccomp.so.2" ] || cp -L "/$libraries/libseccomp.so.2" "$root/$libraries/"
  theirs=$(dpkg-deb --field "$debs"/libc6_*.deb Version)
  ours=$(dpkg-query --show --showformat '${Version}' libc6:amd64)
  if dpkg --compare-versions "${theirs%-*}" lt "${ours%-*}"; then
    dpkg-query --listfiles libc6:amd64 | grep -E 'x86_64-linux-gnu/[^/]+\.so' | xargs cp -L --remove-destination -t "$root/$libraries"
    ln -sf "/$libraries/ld-linux-x86-64.so.2" "$root/usr/lib64/"
  fi
}

add_base_files() {
  mkdir -p "$root"/{dev,etc/alternatives,proc,run,sys,usr/lib/modules,var/lib}
  rm -rf "$root/var/run"
  ln -s /run "$root/var/run"
  printf '%s\n' 'root:*:0:0::/root:/bin/sh' 'sshd:*:100:65534::/run/sshd:/bin/false' 'nobody:*:65534:65534::/:/bin/false' >"$root/etc/passwd"
  printf '%s\n' 'root:x:0:' 'tty:x:5:' 'nogroup:x:65534:' >"$root/etc/group"
  # The machine's /usr/bin/awk, which tests use on the node, is a link to this.
  ln -s /usr/bin/mawk "$root/etc/alternatives/awk"
}

rm -rf "$root" "$debs"
mkdir -p "$root"
"$kind"
add_container_runtime
add_base_files
rm -rf "$debs"
mv "$root" "$out"
