apiVersion: v1
kind: ConfigMap
metadata: {name: cilium-config, namespace: kube-system}
data: {kube-proxy-replacement: "false"}
---
apiVersion: cilium.io/v2
kind: CiliumNodeConfig
metadata: {name: debug, namespace: kube-system}
spec: {nodeSelector: {matchLabels: {debug: "true"}}, defaults: {debug: "true"}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cilium, namespace: kube-system}
spec:
  selector: {matchLabels: {k8s-app: cilium}}
  template:
    metadata: {labels: {k8s-app: cilium}}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      initContainers:
      - name: config
        image: quay.io/cilium/cilium:v1.18.2
        command: [cilium-dbg, build-config]
        env: &env [{name: KUBERNETES_SERVICE_HOST, value: api.cluster.test}]
      containers:
      - name: cilium-agent
        image: quay.io/cilium/cilium:v1.18.2
        command: [cilium-agent, --config-dir=/tmp/cilium/config-map]
        env: *env
