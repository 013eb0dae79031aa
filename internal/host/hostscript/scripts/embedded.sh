# Asks for a proxy that has no process of its own, as k3s's.
# Input:  none
# Output: the lines of read_pages in proxies.sh
# shellcheck shell=sh
read_pages http://127.0.0.1:10249/proxyMode http://127.0.0.1:10249/metrics
