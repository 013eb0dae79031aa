#!/bin/sh
# Runs every fuzz target in turn. Usage: fuzz.sh DURATION
set -eu
cd "$(dirname "$0")/.."
grep -rEo --include='*_test.go' '^func Fuzz[A-Za-z0-9]*' . | sort | while IFS=: read -r file declaration; do
  echo "== ${file%/*} ${declaration#func }"
  go test -run '^$' -fuzz "^${declaration#func }\$" -fuzztime "$1" "${file%/*}" </dev/null
done
