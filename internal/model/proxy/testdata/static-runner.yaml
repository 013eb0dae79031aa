# Flags behind a log wrapper, with the node's name and address written out.
apiVersion: v1
kind: Pod
metadata:
  name: kube-proxy
  namespace: kube-system
  labels: {tier: node, kubernetes.io/managed-by: installer}
  annotations: {kubespray.cert/serial: node-a}
spec:
  hostNetwork: true
  priority: 2000000000
  priorityClassName: system-cluster-critical
  containers:
  - name: kube-proxy
    image: registry.example/kube-proxy:v1.33.4
    command: [/go-runner, --log-file, /var/log/proxy.log, /usr/local/bin/kube-proxy]
    args:
    - --master=https://api.example
    - --kubeconfig=/secrets/kubeconfig
    - --hostname-override=node-a
    - --bind-address=192.0.2.11
    - --metrics-bind-address=192.0.2.11:9249
    - --proxy-mode=iptables
    - --proxy-mode=ipvs
    - --ipvs-exclude-cidrs=198.51.100.0/24
    - --ipvs-exclude-cidrs=203.0.113.0/24
    - --v=2
    env: [{name: FILE_HASH, value: of-node-a}]
    resources: {requests: {cpu: 50m}}
    livenessProbe: {httpGet: {host: 192.0.2.11, port: 10256, path: /livez}}
    volumeMounts:
    - {name: secrets, mountPath: /secrets}
    - {name: pki, mountPath: /pki}
    - {name: log, mountPath: /var/log/proxy.log}
    - {name: modules, mountPath: /lib/modules}
  volumes:
  - {name: secrets, hostPath: {path: /opt/installer, type: Directory}}
  - {name: pki, hostPath: {path: /etc/kubernetes/pki}}
  - {name: log, hostPath: {path: /var/log/proxy.log}}
  - {name: modules, hostPath: {path: /lib/modules}}
