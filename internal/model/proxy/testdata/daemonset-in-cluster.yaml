# Flags in a shell line, and no kubeconfig.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-proxy, namespace: kube-system}
spec:
  selector: {matchLabels: {app: proxy}}
  template:
    metadata: {labels: {app: proxy}}
    spec:
      hostNetwork: true
      containers:
      - name: kube-proxy
        image: registry.example/kube-proxy-arm64:v1.32.1
        command: [sh, -c, "kube-proxy --masquerade-all --cluster-cidr 10.8.0.0/14 >>/tmp/log 2>&1"]
        env: [{name: KUBERNETES_SERVICE_HOST, value: 192.0.2.1}]
