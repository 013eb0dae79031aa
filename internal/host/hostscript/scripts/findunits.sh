# Finds the systemd unit that runs a proxy, or an installer that does. Only on such a host does it start a process.
# Input:  none
# Output: unit NAME, unit-command BASE64, unit-masked NAME, unit-enabled NAME, installer-unit NAME, installer-switch PATH
# shellcheck shell=sh disable=SC2154

# unit_of PID sets $unit to the system service that the process belongs to.
unit_of() {
  unit=''
  while IFS= read -r line; do
    case $line in *kubepods* | */user.slice/*) ;; *.service) unit=${line##*/} ;; esac
  done <"/proc/$1/cgroup"
  [ -n "$unit" ]
}

# report_units PROXY_PIDS INSTALLER_PIDS
report_units() {
  [ -d /run/systemd/system ] || return 0
  for pid in $1; do
    unit_of "$pid" || continue
    # One that was started by hand belongs to some other service, such as sshd's.
    case $unit in *kube-proxy*) ;; *) [ "$(systemctl show -p MainPID "$unit")" = "MainPID=$pid" ] || continue ;; esac
    echo "unit $unit"
    echo "unit-command $(encode <"/proc/$pid/cmdline")"
  done
  for mask in /etc/systemd/system/*.service.d/zz-kpmigrate.conf; do
    unit=${mask%.d/*}
    [ ! -e "$mask" ] || echo "unit-masked ${unit##*/}"
  done
  [ ! -f /etc/systemd/system/multi-user.target.wants/kube-proxy.service ] || echo 'unit-enabled kube-proxy.service'
  for pid in $2; do
    if unit_of "$pid"; then echo "installer-unit $unit"; fi
  done
  for file in /etc/rancher/*/config.yaml.d/zz-kpmigrate.yaml; do
    [ ! -e "$file" ] || echo "installer-switch $file"
  done
}
