# Restarts an installer's unit. It returns once that reports itself ready.
# Input:  $unit; $returns, if the restart brings a proxy back
# Output: changed
# shellcheck shell=sh disable=SC2154
# A clean-up that was cut short has left its list, which a proxy that returns makes void.
[ -z "$returns" ] || rm -f "$home/netfilter"
systemctl restart "$unit" && echo changed
