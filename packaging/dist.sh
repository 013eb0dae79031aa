#!/bin/sh
# Builds a release into DIRECTORY (dist): a static binary for each platform, a .deb for each Linux one, and SHA256SUMS.
#
#   [PLATFORMS=linux/amd64] packaging/dist.sh [DIRECTORY]
set -eu
umask 022
export CGO_ENABLED=0 LC_ALL=C

root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "${1:-$root/dist}"
out=$(cd "${1:-$root/dist}" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM
cd "$root"
mkdir "$work/out"
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

# The Go tool stamps the tag or commit, as it does for `go install`. The flag beats GOFLAGS=-buildvcs=false.
build() {
  GOOS=$1 GOARCH=$2 go build -trimpath -buildvcs=true -ldflags='-s -w' -o "$3" ./cmd/kpmigrate
}

deb() {
  arch=$1 binary=$2 tree=$work/deb-$1
  version=$(go version -m "$binary" | awk '$1 == "mod" { print $3 }')
  # A tilde sorts a pre-release before its release. Outside a git checkout there is no version.
  debian_version=$(printf %s "${version#v}" | tr - '~' | sed 's/^(devel)$/0~devel/')
  mkdir -p "$tree/DEBIAN" "$tree/usr/bin" "$tree/usr/share/doc/kpmigrate"
  cp "$binary" "$tree/usr/bin/kpmigrate"
  ln -s kpmigrate "$tree/usr/bin/kubectl-kpmigrate"
  install -m 755 packaging/kubectl_complete-kpmigrate "$tree/usr/bin/"
  go run -trimpath ./packaging/manpages "$tree/usr/share"
  gzip -9n "$tree"/usr/share/man/man1/*.1
  ln -s kpmigrate.1.gz "$tree/usr/share/man/man1/kubectl-kpmigrate.1.gz"
  cp -R README.md docs examples "$tree/usr/share/doc/kpmigrate/"
  cp LICENSE "$tree/usr/share/doc/kpmigrate/copyright"
  cat >"$tree/DEBIAN/control" <<CONTROL
Package: kpmigrate
Version: $debian_version
Architecture: $arch
Maintainer: The kpmigrate project
Installed-Size: $(du -sk "$tree/usr" | cut -f1)
Section: admin
Priority: optional
Homepage: https://github.com/kpmigrate/kpmigrate
Description: move kube-proxy between DaemonSet, static pod and none
 kpmigrate reads an Ansible inventory and changes how kube-proxy runs, node by
 node, over SSH and the Kubernetes API, with a plan and a rollback.
CONTROL
  dpkg-deb --root-owner-group -Zgzip --build "$tree" "$work/out/kpmigrate_${debian_version}_$arch.deb" >/dev/null
}

for platform in ${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}; do
  os=${platform%/*} arch=${platform#*/}
  echo "building $platform" >&2
  build "$os" "$arch" "$work/out/kpmigrate-$os-$arch"
  if [ "$os" = linux ] && command -v dpkg-deb >/dev/null; then
    deb "$arch" "$work/out/kpmigrate-$os-$arch"
  elif [ "$os" = linux ]; then
    echo "left out the .deb for $arch: this machine has no dpkg-deb" >&2
  fi
done

cd "$work/out"
if command -v sha256sum >/dev/null; then sha256sum kpmigrate*; else shasum -a 256 kpmigrate*; fi >SHA256SUMS
# An earlier release goes only now that this one is whole.
rm -f "$out"/kpmigrate-linux-* "$out"/kpmigrate-darwin-* "$out"/kpmigrate_*.deb
mv ./* "$out/"
cat "$out/SHA256SUMS"
