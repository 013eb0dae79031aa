# A script of several lines, in an image of all the components.
apiVersion: v1
kind: Pod
metadata: {name: proxy, namespace: kube-system}
spec:
  hostNetwork: true
  containers:
  - name: proxy
    image: registry.example/kubernetes:v1.18.20_vendor.0
    command: [/bin/bash, -ec]
    args:
    - |
      echo starting kube-proxy
      exec /kube-proxy \
        --kubeconfig "/etc/kubernetes/worker.conf" 2>&1 \
        --hostname-override="$(hostname -f)" \
        --cluster-cidr=${PODS} >>/tmp/log
    env: [{name: PODS, value: 10.4.0.0/16}]
    volumeMounts: [{name: conf, mountPath: /etc/kubernetes/worker.conf}]
  volumes: [{name: conf, hostPath: {path: /etc/kubernetes/worker.conf}}]
