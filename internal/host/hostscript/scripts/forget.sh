# Makes the kubelet forget the static proxies that have ended.
# Needs:  proxies.sh, backoff.sh
# Input:  none
# Output: "remembered" if the host has no way to do that
# shellcheck shell=sh
remove_dead_containers || echo remembered
