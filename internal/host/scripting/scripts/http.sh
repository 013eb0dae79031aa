# Asks for pages on the host's own ports, with whichever client works. Each page gets 3 seconds.
# Input:  $http_pl, the text of http.pl
# Output: see http_get
# shellcheck shell=sh disable=SC2154

# http_get URL... prints each page and then, on a line of its own, "http-status STATUS URL". The status is 000 where
# nothing answered. A URL is http://ADDRESS:PORT/PATH, with an IPv6 address in brackets. If the host has no client that
# works, it prints "no-http-client" and fails. The clients are in the order of how soon they start.
http_get() {
  for client in perl curl wget bash; do
    if has $client && "http_get_by_$client" "$@"; then return 0; fi
  done
  echo no-http-client
  return 1
}

# Each client fails only if it cannot ask at all, and has then printed nothing.

http_get_by_perl() { perl -e "$http_pl" -- "$@" 2>/dev/null; }

http_get_by_curl() {
  curl -q -gs --noproxy '*' -m 3 -w '\nhttp-status %{http_code} %{url_effective}\n' "$@" 2>/dev/null
  # 2 is an option that it does not know, and from 126 it did not start.
  case $? in 2 | 126 | 127) return 1 ;; esac
}

# GNU's and BusyBox's both print the status line to standard error with -S, and neither prints the page of an error.
# BusyBox's -T crashes where it was built without that feature, as Debian's is.
http_get_by_wget() {
  has timeout && wget --help >/dev/null 2>&1 || return
  for url; do
    { headers=$(http_proxy='' timeout 3 wget -q -S -O - "$url" 2>&1 >&3); } 3>&1
    end_page "$headers" "$url"
  done
}

# Connecting a UDP socket sends nothing, and shows whether this bash was built with network redirections.
http_get_by_bash() {
  has timeout && bash --norc -c ': </dev/udp/127.0.0.1/9' 2>/dev/null || return
  for url; do
    # shellcheck disable=SC2016
    { headers=$(timeout 3 bash --norc -c '
      rest=${1#http://}
      authority=${rest%%/*}
      address=${authority%:*}
      exec <>"/dev/tcp/${address//[][]/}/${authority##*:}" || exit
      printf "GET /%s HTTP/1.0\r\nHost: %s\r\n\r\n" "${rest#*/}" "$authority" >&0
      while read -r line && [ ${#line} -gt 1 ]; do echo "$line"; done
      exec cat >&3' - "$url" 2>/dev/null); } 3>&1
    end_page "$headers" "$url"
  done
}

# end_page HEADERS URL
end_page() {
  case $1 in
    *HTTP/1.?\ [1-5][0-9][0-9]*) http_status=${1#*HTTP/1.? } ;;
    *) http_status=000 ;;
  esac
  printf '\nhttp-status %.3s %s\n' "$http_status" "$2"
}
