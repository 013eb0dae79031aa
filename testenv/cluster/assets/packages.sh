#!/bin/bash
# Installs Debian packages and keeps their daemons off: the lab starts its own, in its own namespaces.
# Usage: packages.sh PACKAGE...
set -euo pipefail
declare -A unit=([containerd]=containerd [etcd-server]=etcd [openssh-server]=ssh [ipvsadm]=ipvsadm [docker-registry]=docker-registry)

if [ ! -e /usr/sbin/policy-rc.d ]; then
  trap 'rm -f /usr/sbin/policy-rc.d' EXIT
  printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
  chmod +x /usr/sbin/policy-rc.d
fi
apt-get -qq update
DEBIAN_FRONTEND=noninteractive apt-get -qq -y -o DPkg::Lock::Timeout=300 install --no-install-recommends "$@"
[ -d /run/systemd/system ] || exit 0
for package; do
  [ -z "${unit[$package]:-}" ] || systemctl disable "${unit[$package]}"
done
