# A close look at the proxy alone. It changes nothing.
# Input:  none
# Output: hostname NAME, interpreter NAME, the lines of examine.sh and check_links; then "end"
# shellcheck shell=sh disable=SC2154
read -r hostname </proc/sys/kernel/hostname
echo "hostname $hostname"
if find_interpreter; then echo "interpreter $interpreter"; fi
examine "$(proxy_pids)"
[ -z "$mode" ] || check_links "$mode" "$proxy_pid"
echo end
