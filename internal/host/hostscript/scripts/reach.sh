# Tries the node's credential against the address that the proxy will use.
# shellcheck shell=sh disable=SC2154
has curl || exit 0
# printf is part of the shell, so the token is in no command line.
printf 'header = "Authorization: Bearer %s"\n' "$(cat "$home/credential/token")" |
  curl -q -K - -gfsS --noproxy '*' -m 10 -o /dev/null --cacert "$home/credential/ca.crt" --url "$server/api/v1/services?limit=1"
