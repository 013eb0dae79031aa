# Prometheus rules for `kpmigrate status -o prometheus`. A node that is broken pages someone; one that differs makes a ticket.
groups:
  - name: kpmigrate
    rules:
      - alert: KubeProxyBroken
        expr: kpmigrate_node_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Services do not work as they should on {{ $labels.node }}. `kpmigrate status -v` says why."
      - alert: ServiceWayDead
        expr: kpmigrate_node_ways{result="dead"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A Service does not answer from {{ $labels.node }}, though its endpoints do. `kpmigrate check` names it."
      - alert: KubeProxyDiffers
        expr: kpmigrate_drift == 1 unless ignoring (node) count without (node) (kpmigrate_node_healthy == 0)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "kube-proxy works, but is not as declared. `kpmigrate plan` shows the difference."
      - alert: KubeProxyNodeUnread
        expr: kpmigrate_node_read == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Nothing is known of the proxy on {{ $labels.node }}."
      - alert: KpmigrateStatusStale
        expr: time() - kpmigrate_status_timestamp_seconds > 3600
        labels: {severity: warning}
        annotations:
          summary: "The other alerts go by a status that is over an hour old."
