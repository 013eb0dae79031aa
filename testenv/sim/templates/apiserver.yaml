apiVersion: v1
kind: Pod
metadata:
  name: kube-apiserver
  namespace: kube-system
  labels: {component: kube-apiserver, tier: control-plane}
  annotations: {kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint: "{{.Address}}:6443"}
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  containers:
  - name: kube-apiserver
    image: registry.k8s.io/kube-apiserver:{{.Version}}
    command: [kube-apiserver, --advertise-address={{.Address}}, --secure-port=6443, --service-cluster-ip-range=10.96.0.0/12]
