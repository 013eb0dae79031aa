apiVersion: apps/v1
kind: DaemonSet
metadata: {name: calico-node, namespace: {{.Namespace}}}
spec:
  selector: {matchLabels: {k8s-app: calico-node}}
  template:
    metadata: {labels: {k8s-app: calico-node}, annotations: {inputs: "{{.Host}}{{.BPF}}"}}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      containers:
      - name: calico-node
        image: quay.io/calico/node:v3.31.7
        env: [{name: KUBERNETES_SERVICE_HOST, value: "{{.Host}}"}]
