# Asks the API server for a Service, as a proxy would. Secrets are in no command line.
# Input:  $login_py, the text of login.py; and for api_get $server, $token and the files $ca, $certificate and $key, of
#         which all but the server may be empty
# Output: see api_get
# shellcheck shell=sh disable=SC2154

# find_tls_client sets $tls_client, and fails if the host has none. BusyBox's wget checks no certificate, and GNU's
# takes a header only from its command line or a file.
find_tls_client() {
  if has curl; then
    tls_client=curl
  elif has python3 && python3 -ISc 'import _ssl' 2>/dev/null; then
    tls_client=python3
  else
    return 1
  fi
}

# api_get SECONDS prints "STATUS CONNECT_SECONDS", which are zero where it did not get that far. It exits as curl does,
# and says why on standard error.
api_get() {
  patience=$1 url="${server%/}/api/v1/services?limit=1"
  token=${token%%[!-._A-Za-z0-9]*}
  if [ "$tls_client" = python3 ]; then
    printf %s "$token" | python3 -ISc "$login_py" "$url" "$patience" "$ca" "$certificate" "$key"
    return
  fi
  set -- -q -K - -gsS --noproxy '*' -m "$patience" -o /dev/null -w '%{http_code} %{time_connect}' --url "$url"
  [ -z "$ca" ] || set -- "$@" --cacert "$ca"
  [ -z "$certificate" ] || set -- "$@" --cert "$certificate" --key "$key"
  { [ -z "$token" ] || printf 'header = "Authorization: Bearer %s"\n' "$token"; } | curl "$@"
}
