#!/bin/sh
# A --node-hook that switches Cilium's kube-proxy replacement on for one node. It needs a CiliumNodeConfig that sets
# kube-proxy-replacement: "true" and kube-proxy-replacement-healthz-bind-address: 0.0.0.0:10256 on the nodes with this
# label. kpmigrate itself waits for the new agent. --enable-replacement does all this by itself, and can undo it.
set -eu
kubectl label node "$KPMIGRATE_NODE" --overwrite io.cilium.migration/kube-proxy-replacement=true
kubectl --namespace kube-system delete pod --selector k8s-app=cilium --field-selector "spec.nodeName=$KPMIGRATE_NODE"
