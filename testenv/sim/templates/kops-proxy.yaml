apiVersion: v1
kind: Pod
metadata:
  name: kube-proxy
  namespace: kube-system
  labels: {k8s-app: kube-proxy, kubernetes.io/managed-by: nodeup, tier: node}
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  tolerations: [{key: CriticalAddonsOnly, operator: Exists}]
  containers:
  - name: kube-proxy
    image: registry.k8s.io/kube-proxy:{{.Version}}
    command: [/go-runner]
    args:
    - --log-file=/var/log/kube-proxy.log
    - --also-stdout
    - /usr/local/bin/kube-proxy
    - --cluster-cidr=10.244.0.0/16
    - --conntrack-max-per-core=131072
    - --hostname-override={{.Node}}
    - --kubeconfig=/var/lib/kube-proxy/kubeconfig
    - --master={{.Server}}
{{- with .Mode}}
    - --proxy-mode={{.}}
{{- end}}
    - --v=2
    resources: {requests: {cpu: 100m}}
    securityContext: {privileged: true}
    volumeMounts:
    - {name: logfile, mountPath: /var/log/kube-proxy.log}
    - {name: kubeconfig, mountPath: /var/lib/kube-proxy, readOnly: true}
    - {name: modules, mountPath: /lib/modules, readOnly: true}
    - {name: iptableslock, mountPath: /run/xtables.lock}
  volumes:
  - {name: logfile, hostPath: {path: /var/log/kube-proxy.log}}
  - {name: kubeconfig, hostPath: {path: /var/lib/kube-proxy}}
  - {name: modules, hostPath: {path: /lib/modules}}
  - {name: iptableslock, hostPath: {path: /run/xtables.lock, type: FileOrCreate}}
