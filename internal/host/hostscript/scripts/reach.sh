# Tries the node's credential against the address that the proxy will use. It fails unless the API accepts that.
# Input:  $server
# Output: untried, if the host has no program for it
# shellcheck shell=sh disable=SC2034,SC2154
if ! find_tls_client; then
  echo untried
  exit
fi
ca=$home/credential/ca.crt certificate='' key=''
token=$(cat "$home/credential/token") || exit
answer=$(api_get 10) || exit
[ "${answer%% *}" = 200 ] || fail "the API answers with HTTP status ${answer%% *}"
