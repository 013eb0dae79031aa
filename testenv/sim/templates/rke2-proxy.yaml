apiVersion: v1
kind: Pod
metadata:
  name: kube-proxy
  namespace: kube-system
  labels: {component: kube-proxy, tier: control-plane}
spec:
  hostNetwork: true
  priorityClassName: system-cluster-critical
  containers:
    - name: kube-proxy
      image: registry.test/hardened-kubernetes:{{.Version}}-rke2r1
      command: [kube-proxy]
      args: ["--hostname-override={{.Node}}", "--kubeconfig={{.Kubeconfig}}", "--proxy-mode=iptables"]
      securityContext: {privileged: true}
      volumeMounts: [{name: file0, mountPath: "{{.Kubeconfig}}", readOnly: true}]
  volumes: [{name: file0, hostPath: {path: "{{.Kubeconfig}}", type: File}}]
