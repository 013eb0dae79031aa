#!/bin/sh
# Stands in for systemd on a node: starts sshd and containerd, and keeps the kubelet running.
set -eu
# kubeadm would try to use a systemctl that it finds.
if [ -e /usr/bin/systemctl ] && [ ! -d /run/systemd/system ]; then rm /usr/bin/systemctl; fi
echo 1 >/proc/sys/net/ipv4/ip_forward
mkdir -p /run/sshd /run/lock /etc/kubernetes
/usr/sbin/sshd -E /var/log/sshd.log
[ ! -e /opt/lab/kops/enabled ] || sh /opt/lab/nodeup.sh
containerd >>/var/log/containerd.log 2>&1 &
echo booted

set +e
while sleep 0.3; do
  [ -f /var/lib/kubelet/config.yaml ] && [ -f /var/lib/kubelet/kubeadm-flags.env ] && [ ! -e /run/kubelet.stop ] || continue
  # shellcheck disable=SC1091
  . /var/lib/kubelet/kubeadm-flags.env
  # shellcheck disable=SC1091
  . /etc/default/kubelet
  # shellcheck disable=SC2086
  kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf \
    --config=/var/lib/kubelet/config.yaml --housekeeping-interval=30s $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS >>/var/log/kubelet.log 2>&1
done
