# Reports what the host's firewall does without kube-proxy. Changes nothing.
# Input:  $program, iptables or ip6tables; $tables, the file that lists its legacy tables; $saved, files of saved rules
# Output: rule RULE   a policy or rule of the filter table, but none of kube-proxy's or of a network plugin's
#         saved PATH  a file of rules that holds kube-proxy's
#         end
# shellcheck shell=sh disable=SC2154

# Asking the legacy back end for a table that it lacks would create it.
has_filter_table() {
  case $("$program" -V) in
    *nf_tables*) ;;
    *) grep -qsx filter "$tables" ;;
  esac
}

if has "$program" && has_filter_table; then
  "$program" -w 2 -S | grep -vE '^-N |KUBE-|cali-|CILIUM|ANTREA-' | sed 's/^/rule /'
fi 2>/dev/null
# shellcheck disable=SC2086
grep -lsE '^:KUBE-SERVICES |chain KUBE-SERVICES |^table ip6? kube-proxy ' $saved | sed 's/^/saved /'
echo end
