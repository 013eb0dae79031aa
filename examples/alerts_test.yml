# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: a broken node pages, and is not also reported as drift
    interval: 1m
    input_series:
      - {series: 'kpmigrate_node_healthy{node="w1"}', values: 0x120}
      - {series: 'kpmigrate_node_healthy{node="w2"}', values: 1x120}
      - {series: 'kpmigrate_node_ways{node="w1", result="dead"}', values: 2x120}
      - {series: 'kpmigrate_node_ways{node="w2", result="dead"}', values: 0x120}
      - {series: 'kpmigrate_node_ways{node="w2", result="open"}', values: 9x120}
      - {series: kpmigrate_drift, values: 1x120}
    alert_rule_test:
      - eval_time: 6m
        alertname: KubeProxyBroken
        exp_alerts:
          - exp_labels: {node: w1, severity: critical}
            exp_annotations: {summary: "Services do not work as they should on w1. `kpmigrate status -v` says why."}
      - eval_time: 6m
        alertname: ServiceWayDead
        exp_alerts:
          - exp_labels: {node: w1, result: dead, severity: critical}
            exp_annotations: {summary: "A Service does not answer from w1, though its endpoints do. `kpmigrate check` names it."}
      - {eval_time: 2h, alertname: KubeProxyDiffers}

  - name: a node that differs makes a ticket, and pages nobody
    interval: 1m
    input_series:
      - {series: 'kpmigrate_node_healthy{node="w1"}', values: 1x120}
      - {series: kpmigrate_drift, values: 1x120}
    alert_rule_test:
      - eval_time: 61m
        alertname: KubeProxyDiffers
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "kube-proxy works, but is not as declared. `kpmigrate plan` shows the difference."}
      - {eval_time: 2h, alertname: KubeProxyBroken}

  - name: what is not known is neither broken nor well
    interval: 1m
    input_series:
      - {series: 'kpmigrate_node_read{node="w1"}', values: 0x120}
      - {series: 'kpmigrate_node_read{node="w2"}', values: 1x120}
      - {series: kpmigrate_status_timestamp_seconds, values: 0x120}
    alert_rule_test:
      - eval_time: 61m
        alertname: KubeProxyNodeUnread
        exp_alerts:
          - exp_labels: {node: w1, severity: warning}
            exp_annotations: {summary: "Nothing is known of the proxy on w1."}
      - {eval_time: 59m, alertname: KpmigrateStatusStale}
      - eval_time: 61m
        alertname: KpmigrateStatusStale
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The other alerts go by a status that is over an hour old."}
