#!/bin/sh
# A drift check for cron, a systemd timer or CI. It changes nothing, and is silent while all is as wanted.
# Its arguments go to kpmigrate. It exits 2 on drift, and 1 when it could not tell.
#
#   17 * * * *  /usr/local/bin/drift-check.sh -i /etc/kubernetes-inventory/hosts.yaml
plan=$(kpmigrate plan --detailed-exitcode "$@" 2>&1 </dev/null)
status=$?
case $status in
0) ;;
2) printf 'kube-proxy has drifted; kpmigrate run would do this:\n\n%s\n' "$plan" ;;
*) printf 'kube-proxy could not be checked:\n\n%s\n' "$plan" ;;
esac
exit $status
