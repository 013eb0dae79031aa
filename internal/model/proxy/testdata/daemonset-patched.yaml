# Secrets, projections, variables from objects, a sidecar, ports, and much for an API server to default.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: edge-proxy, namespace: kube-system}
spec:
  selector: {matchLabels: {pool: edge}}
  template:
    metadata: {labels: {pool: edge}}
    spec:
      hostNetwork: true
      containers:
      - name: watcher
        image: tools.example/watcher
        command: [/scripts/watch.sh]
        hostNetwork: true
        envFrom: [{prefix: W_, configMapRef: {name: tuning}}, {secretRef: {name: absent, optional: true}}]
        env:
        - {name: UPLINK, valueFrom: {configMapKeyRef: {name: tuning, key: LEVEL}}}
        - {name: MEMORY, valueFrom: {resourceFieldRef: {resource: limits.memory}}}
        lifecycle: {preStop: {httpGet: {port: 9000}}}
        volumeMounts: [{name: scripts, mountPath: /scripts}, {name: about, mountPath: /about}, {name: scratch, mountPath: /tmp}]
      - name: proxy
        image: vendor.example/kube-proxy:v1.31.2-build.7
        command: [kube-proxy]
        args: [--config, /etc/proxy/config.yaml, --proxy-mode=nftables, -v, "$(LEVEL)"]
        env:
        - {name: LEVEL, valueFrom: {configMapKeyRef: {name: tuning, key: LEVEL}}}
        - {name: HTTPS_PROXY, value: "http://ops:hunter2@gateway.example:3128"}
        ports: [{name: health, containerPort: 20256}]
        livenessProbe: {httpGet: {port: health}}
        resources: {requests: {cpu: 0.1, memory: 64Mi}}
        volumeMounts:
        - {name: config, mountPath: /etc/proxy/config.yaml, subPath: nested/config.yaml}
        - {name: access, mountPath: /etc/access/}
      volumes:
      - {name: config, configMap: {name: edge, items: [{key: config, path: nested/config.yaml}]}}
      - {name: scripts, configMap: {name: scripts, defaultMode: 0777}}
      - {name: about, downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name}}]}}
      - {name: scratch}
      - name: access
        projected:
          sources:
          - secret: {name: access, items: [{key: kubeconfig, path: kubeconfig, mode: 0400}]}
          - serviceAccountToken: {path: token}
---
kind: ConfigMap
metadata: {name: edge}
data:
  config: |
    apiVersion: kubeproxy.config.k8s.io/v1alpha1
    kind: KubeProxyConfiguration
    clientConnection: {kubeconfig: /etc/access/kubeconfig}
    bindAddress: "::"
    healthzBindAddress: "[::]:20256"
    mode: ipvs
    ipvs: {scheduler: lc, excludeCIDRs: [192.0.2.0/24]}
    fromTheFuture: {enabled: false}
---
kind: ConfigMap
metadata: {name: tuning}
data: {LEVEL: "3"}
---
kind: ConfigMap
metadata: {name: scripts}
data: {watch.sh: "#!/bin/sh\nexec sleep infinity\n"}
---
kind: Secret
metadata: {name: access}
data:
  uplink: hunter2$(LEVEL)
  kubeconfig: |
    current-context: c
    contexts: [{name: c, context: {cluster: c, user: u}}]
    clusters: [{name: c, cluster: {server: "https://192.0.2.1", tls-server-name: api.example}}]
    users: [{name: u, user: {token: hunter2}}]
