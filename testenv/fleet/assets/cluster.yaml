apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: ServiceAccount, metadata: {name: kube-proxy, namespace: kube-system}}
- {apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: kube-system}}
- apiVersion: v1
  kind: ConfigMap
  metadata: {name: kube-root-ca.crt, namespace: kube-system}
  data: {ca.crt: $CA}
- apiVersion: v1
  kind: ConfigMap
  metadata: {name: kubeadm-config, namespace: kube-system}
  data:
    ClusterConfiguration: |
      apiVersion: kubeadm.k8s.io/v1beta4
      kind: ClusterConfiguration
      kubernetesVersion: $VERSION
      proxy: {}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata: {name: "kubeadm:node-proxier"}
  roleRef: {kind: ClusterRole, name: "system:node-proxier"}
  subjects: [{kind: ServiceAccount, name: kube-proxy, namespace: kube-system}]
- apiVersion: v1
  kind: ConfigMap
  metadata: {name: kube-proxy, namespace: kube-system, labels: {app: kube-proxy}}
  data:
    config.conf: |
      apiVersion: kubeproxy.config.k8s.io/v1alpha1
      kind: KubeProxyConfiguration
      clientConnection: {kubeconfig: /var/lib/kube-proxy/kubeconfig.conf}
      clusterCIDR: 10.128.0.0/10
      mode: iptables
    kubeconfig.conf: |
      apiVersion: v1
      kind: Config
      current-context: default
      contexts: [{name: default, context: {cluster: default, user: default}}]
      clusters: [{name: default, cluster: {server: "$SERVER", certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt}}]
      users: [{name: default, user: {tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token}}]
- apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: kube-proxy, namespace: kube-system, labels: {k8s-app: kube-proxy}}
  spec:
    selector: {matchLabels: {k8s-app: kube-proxy}}
    template:
      metadata: {labels: {k8s-app: kube-proxy}}
      spec:
        containers:
        - name: kube-proxy
          image: registry.k8s.io/kube-proxy:$VERSION
          command: [/usr/local/bin/kube-proxy, --config=/var/lib/kube-proxy/config.conf, --hostname-override=$(NODE_NAME)]
          env: [{name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          securityContext: {privileged: true}
          volumeMounts:
          - {name: kube-proxy, mountPath: /var/lib/kube-proxy}
          - {name: xtables-lock, mountPath: /run/xtables.lock}
          - {name: lib-modules, mountPath: /lib/modules, readOnly: true}
        hostNetwork: true
        nodeSelector: {kubernetes.io/os: linux}
        priorityClassName: system-node-critical
        serviceAccountName: kube-proxy
        tolerations: [{operator: Exists}]
        volumes:
        - {name: kube-proxy, configMap: {name: kube-proxy}}
        - {name: xtables-lock, hostPath: {path: /run/xtables.lock, type: FileOrCreate}}
        - {name: lib-modules, hostPath: {path: /lib/modules}}
