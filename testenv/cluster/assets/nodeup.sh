#!/bin/sh
# Stands in for kops' nodeup, which writes kube-proxy's manifest and kubeconfig at every boot.
set -eu
case $(hostname) in cp*) role=control-plane ;; *) role=worker ;; esac
mkdir -p /etc/kubernetes/manifests /var/lib/kube-proxy
touch /var/log/kube-proxy.log
install -m 400 /opt/lab/kops/kubeconfig /var/lib/kube-proxy/kubeconfig
install -m 400 "/opt/lab/kops/$role.yaml" /etc/kubernetes/kube-proxy.new
mv /etc/kubernetes/kube-proxy.new /etc/kubernetes/manifests/kube-proxy.manifest
