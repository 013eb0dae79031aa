apiVersion: v1
kind: Config
current-context: local
contexts: [{name: local, context: {cluster: local, user: local}}]
clusters:
- name: local
  cluster:
    server: {{.Server}}
    certificate-authority-data: {{base64 .CA}}
users:
- name: local
  user:
    client-certificate-data: {{base64 .Certificate}}
    client-key-data: {{base64 .Key}}
