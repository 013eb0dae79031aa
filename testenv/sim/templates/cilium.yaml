apiVersion: v1
kind: ConfigMap
metadata: {name: cilium-config, namespace: kube-system}
data: {kube-proxy-replacement: "true"}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cilium, namespace: kube-system, labels: {k8s-app: cilium}}
spec:
  selector: {matchLabels: {k8s-app: cilium}}
  template:
    metadata: {labels: {k8s-app: cilium}}
    spec:
      hostNetwork: true
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      containers:
      - name: cilium-agent
        image: quay.io/cilium/cilium:v1.18.2
        command: [cilium-agent]
        env:
        - {name: KUBERNETES_SERVICE_HOST, value: api.cluster.test}
        - {name: KUBERNETES_SERVICE_PORT, value: "6443"}
