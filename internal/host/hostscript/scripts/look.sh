# A close look at the proxy alone.
# shellcheck shell=sh disable=SC2154
echo "hostname $(cat /proc/sys/kernel/hostname)"
report_proxies
examine 2>/dev/null
echo end
