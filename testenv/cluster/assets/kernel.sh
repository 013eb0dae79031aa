#!/bin/bash
# Unpacks Debian's stock kernel into the cache, for the guest.
set -euo pipefail
kernel=$LAB_CACHE/kernel
rm -rf "$kernel"
mkdir -p "$kernel"
cd "$kernel"
apt-get -qq update
apt-get -qq -o APT::Sandbox::User=root download "$(apt-cache depends linux-image-amd64 | awk '/Depends/ && !n++ {print $2}')"
dpkg -x ./*.deb .
rm ./*.deb
[ -e lib ] || ln -s usr/lib lib
depmod -b . "$(ls lib/modules)"
ln -s "$kernel"/boot/vmlinuz-* vmlinuz
