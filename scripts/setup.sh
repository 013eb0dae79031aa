#!/bin/sh
# Installs what a make target needs and the machine lacks. Usage: setup.sh go | lint | test | bench | dist
# Go, the linters and nfpm go to a cache of the user's, which the Makefile puts on the PATH. Packages need root on Debian.
set -eu
cd "$(dirname "$0")/.."
tools=${XDG_CACHE_HOME:-$HOME/.cache}/kpmigrate
PATH=$tools/go/bin:$tools/lint/bin:$PATH
go_version=1.26.8
lint_version=2.12.2
govulncheck_version=1.11.0
nfpm_version=2.47.0

has() { command -v "$1" >/dev/null 2>&1; }

packages() {
  if ! has dpkg-query; then
    echo "Not Debian, so these were not installed, and tests that need them will be left out: $*" >&2
    return
  fi
  missing=''
  for package; do
    [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing="$missing $package"
  done
  [ -n "$missing" ] || return 0
  if [ "$(id -u)" != 0 ]; then
    echo "Not root, so these were not installed, and tests that need them will be left out:$missing" >&2
    return
  fi
  # shellcheck disable=SC2086
  bash testenv/cluster/assets/packages.sh $missing
}

install_go() {
  # From 1.21, Go fetches the toolchain that go.mod asks for by itself.
  ! go list -m >/dev/null 2>&1 || return 0
  has curl || packages curl ca-certificates
  case $(uname -m) in x86_64) arch=amd64 ;; *) arch=arm64 ;; esac
  url=https://dl.google.com/go/go$go_version.$(uname -s | tr '[:upper:]' '[:lower:]')-$arch.tar.gz
  echo "Installing Go $go_version in $tools" >&2
  mkdir -p "$tools"
  rm -rf "$tools/go"
  if has micromamba; then
    micromamba create -q -y -p "$tools/go" -c conda-forge "go-nocgo>=${go_version%.*}"
    return
  fi
  curl -fsSLo "$tools/go.tar.gz" "$url"
  echo "$(curl -fsSL "$url.sha256")  $tools/go.tar.gz" | if has sha256sum; then sha256sum -c; else shasum -a 256 -c; fi
  tar -C "$tools" -xzf "$tools/go.tar.gz"
  rm "$tools/go.tar.gz"
}

install_golangci_lint() {
  if has micromamba; then
    rm -rf "$tools/lint" # micromamba refuses a directory that it has not made
    micromamba create -q -y -p "$tools/lint" -c conda-forge "golangci-lint=$lint_version"
  else
    GOBIN=$tools/lint/bin go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$lint_version"
  fi
}

install_lint() {
  packages shellcheck
  [ -x "$tools/lint/bin/golangci-lint" ] || install_golangci_lint
  [ -x "$tools/lint/bin/govulncheck" ] || GOBIN=$tools/lint/bin go install "golang.org/x/vuln/cmd/govulncheck@v$govulncheck_version"
}

install_test() {
  # Beyond the cluster's own: Ansible and promtool as oracles, and the shells and tools that hosts may have.
  # The race detector needs a C compiler.
  packages gcc libc6-dev ansible-core fish git netcat-openbsd openssl perl prometheus tcsh
  if go run ./cmd/testenv check; then
    go run ./cmd/testenv install 1.33.4 1.34.3
  else
    echo 'So the tests on a real cluster, real sshd and real netfilter will be left out.' >&2
  fi
}

install_go
case $1 in
  go) ;;
  lint) install_lint ;;
  test) install_test ;;
  dist) [ -x "$tools/dist/bin/nfpm" ] || GOBIN=$tools/dist/bin go install "github.com/goreleaser/nfpm/v2/cmd/nfpm@v$nfpm_version" ;;
  bench) install_test && packages ansible-mitogen ;;
  *) sed -n '2s/^# //p' "$0" >&2 && exit 2 ;;
esac
