#!/bin/sh
# Builds kpmigrate's image into DIRECTORY (dist), as an archive that docker, podman, ctr, crane and skopeo take. The image
# holds the one static program.
#
#   [ARCH=arm64] [IMAGE=registry.example/kpmigrate:1] packaging/image.sh [DIRECTORY]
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
arch=${ARCH:-$(go env GOARCH)}
GOOS=linux GOARCH=$arch go build -trimpath -buildvcs=true -ldflags='-s -w' -o "$work/kpmigrate" ./cmd/kpmigrate
# A tag cannot hold the + of +dirty, nor the brackets of (devel).
version=$(go version -m "$work/kpmigrate" | awk '$1 == "mod" { print $3 }' | tr + - | tr -d '()')
image=${IMAGE:-kpmigrate:$version}
case $image in *[!A-Za-z0-9._:/-]*) echo "IMAGE=$image is not a name with a tag" >&2 && exit 1 ;; esac

cd "$work"
# With fixed times, the same source gives the same archive.
pack() {
  archive=$1
  shift
  TZ=UTC touch -t 198001010000 "$@"
  COPYFILE_DISABLE=1 tar --format ustar --owner=0 --group=0 --numeric-owner -cf "$archive" "$@"
}
digest() { if command -v sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi <"$1" | cut -d' ' -f1; }
pack layer.tar kpmigrate
cat >config.json <<CONFIG
{"architecture": "$arch", "os": "linux", "config": {"Entrypoint": ["/kpmigrate"], "User": "65532:65532"},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(digest layer.tar)"]}}
CONFIG
echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$image\"], \"Layers\": [\"layer.tar\"]}]" >manifest.json
pack image.tar config.json layer.tar manifest.json
mv image.tar "$out/kpmigrate-image-$arch.tar"
echo "$out/kpmigrate-image-$arch.tar holds $image"
