#!/bin/bash
# Makes real systemd, with logind, process 1 of a node. The kernel is the machine's, so systemd gets no way to change it.
set -euo pipefail

# It sees none of the distribution's units and generators, which set sysctls, load modules and run udev.
for dir in /usr/lib/systemd/{system,system-generators,system-environment-generators} /etc/systemd/system-generators; do
  [ ! -d $dir ] || mount -t tmpfs -o mode=755 tmpfs $dir
done
units=/usr/lib/systemd/system
for unit in systemd-{sysctl,modules-load,udevd,udev-trigger,binfmt,timesyncd,journald,random-seed}.service; do ln -s /dev/null "$units/$unit"; done
# Process 1 itself raises fs.file-max and fs.nr_open. Only net/ belongs to the node.
for dir in /proc/sys/*/; do
  [ "$dir" = /proc/sys/net/ ] || { mount --rbind "$dir" "$dir" && mount -o remount,bind,ro "$dir"; }
done
# With cgroup v1 it would mount more hierarchies, in which the node has no group of its own.
options=()
if [ ! -e /sys/fs/cgroup/cgroup.controllers ]; then
  [ -e /sys/fs/cgroup/systemd/cgroup.procs ] || { echo 'this machine has no name=systemd cgroup hierarchy'; exit 1; }
  mount -o remount,ro /sys/fs/cgroup
  options=(systemd.unified_cgroup_hierarchy=0 systemd.legacy_systemd_cgroup_controller=1)
fi

for target in sysinit basic sockets shutdown network network-online; do echo '[Unit]' >$units/$target.target; done
printf '[Unit]\nWants=dbus.service systemd-logind.service\n' >$units/multi-user.target
printf '[Socket]\nListenStream=/run/dbus/system_bus_socket\n' >$units/dbus.socket
cat >$units/dbus.service <<UNIT
[Unit]
Requires=dbus.socket
[Service]
ExecStart=/usr/bin/dbus-daemon --system --address=systemd: --nofork --nopidfile --systemd-activation
UNIT
cat >$units/systemd-logind.service <<UNIT
[Unit]
After=dbus.service
[Service]
BusName=org.freedesktop.login1
RuntimeDirectory=systemd/sessions systemd/seats systemd/users systemd/inhibit
ExecStart=/usr/lib/systemd/systemd-logind
UNIT
for unit in user@ user-runtime-dir@; do
  printf '[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/true\n' >$units/$unit.service
done
printf '[Login]\nKillUserProcesses=yes\nKillExcludeUsers=nobody\nNAutoVTs=0\nReserveVT=0\n' >/etc/systemd/logind.conf

mkdir -p /run/systemd/system
install /opt/lab/systemctl /usr/bin/systemctl
bash /opt/lab/services.sh &
exec env container=kplab setpriv --bounding-set -sys_module,-sys_time,-sys_boot,-wake_alarm \
  /usr/lib/systemd/systemd --system --unit=multi-user.target --log-target=null "${options[@]}"
