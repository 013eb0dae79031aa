#!/bin/sh
# Builds a release into DIRECTORY (dist): a static binary for each platform, a .deb and an .rpm for each Linux one,
# and SHA256SUMS.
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
sh scripts/setup.sh dist
nfpm=${XDG_CACHE_HOME:-$HOME/.cache}/kpmigrate/dist/bin/nfpm

# The Go tool stamps the tag or commit, as it does for `go install`. The flag beats GOFLAGS=-buildvcs=false.
build() {
  GOOS=$1 GOARCH=$2 go build -trimpath -buildvcs=true -ldflags='-s -w' -o "$3" ./cmd/kpmigrate
}

# What every package holds besides the binary.
share() {
  go run -trimpath ./packaging/manpages "$work/share"
  gzip -9n "$work"/share/man/man1/*.1
  mkdir -p "$work/share/doc/kpmigrate"
  cp -R README.md CHANGELOG.md CONTRIBUTING.md SECURITY.md docs examples "$work/share/doc/kpmigrate/"
  cp LICENSE "$work/share/doc/kpmigrate/copyright"
  cp packaging/kubectl_complete-kpmigrate "$work/"
}

package() {
  [ -d "$work/share" ] || share
  cp "$2" "$work/kpmigrate"
  # Outside a git checkout there is no version.
  version=$(go version -m "$2" | awk '$1 == "mod" { sub(/\(devel\)/, "0.0.0-devel"); print $3 }')
  for format in deb rpm; do
    (cd "$work" && ARCH=$1 VERSION=$version "$nfpm" package -f "$root/packaging/nfpm.yaml" -p $format -t out >/dev/null)
  done
}

for platform in ${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}; do
  os=${platform%/*} arch=${platform#*/}
  echo "building $platform" >&2
  build "$os" "$arch" "$work/out/kpmigrate-$os-$arch"
  [ "$os" != linux ] || package "$arch" "$work/out/kpmigrate-$os-$arch"
done

cd "$work/out"
if command -v sha256sum >/dev/null; then sha256sum kpmigrate*; else shasum -a 256 kpmigrate*; fi >SHA256SUMS
# An earlier release goes only now that this one is whole.
rm -f "$out"/kpmigrate-linux-* "$out"/kpmigrate-darwin-* "$out"/kpmigrate_*.deb "$out"/kpmigrate-*.rpm
mv ./* "$out/"
cat "$out/SHA256SUMS"
