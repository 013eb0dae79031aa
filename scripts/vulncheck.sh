#!/bin/sh
# Looks for known vulnerabilities in the code that kpmigrate calls, or says that it could not.
set -eu
cd "$(dirname "$0")/.."

# govulncheck prints this line only if its database has answered.
versions=$(govulncheck -version)
case $versions in
  *'DB updated:'*) exec govulncheck ./cmd/kpmigrate ;;
  *) echo 'NOT CHECKED for known vulnerabilities: govulncheck cannot reach its database from here.' >&2 ;;
esac
