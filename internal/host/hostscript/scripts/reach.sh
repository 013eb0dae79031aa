# Tries the node's credential against the address that the proxy will use.
# shellcheck shell=sh disable=SC2154
has curl || exit 0
curl -gfsS --noproxy '*' -m 10 -o /dev/null --cacert "$home/credential/ca.crt" --cert "$home/credential/client.pem" \
  --url "$server/api/v1/services?limit=1"
