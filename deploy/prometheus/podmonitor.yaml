# Scrapes every ttygate sidecar in the cluster, under the labels that the alerts and the dashboard expect.
# Use it in place of the chart's podMonitor, not as well.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: ttygate
spec:
  namespaceSelector:
    any: true
  selector:
    matchExpressions:
      - {key: ttygate/agent, operator: Exists}
  podMetricsEndpoints:
    - port: ttygate-admin
      # A pod is Pending until the agent's container starts, and the gateway has that to report.
      filterRunning: false
      relabelings:
        - {targetLabel: job, replacement: ttygate}
        - {targetLabel: agent, sourceLabels: [__meta_kubernetes_pod_label_ttygate_agent]}
        - {targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name]}
