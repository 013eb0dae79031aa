# A configuration file on the host, which names the kubeconfig.
apiVersion: v1
kind: Pod
metadata: {name: kube-proxy, namespace: kube-system}
spec:
  hostNetwork: true
  containers:
  - name: kube-proxy
    image: registry.example/kube-proxy:v1.34.3
    command: [kube-proxy, --config=/conf/config.yaml, --proxy-mode=ipvs]
    volumeMounts: [{name: conf, mountPath: /conf}]
  volumes: [{name: conf, hostPath: {path: /opt/proxy}}]
