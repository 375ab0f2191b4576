{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "ttygate.metadata" . | nindent 2 }}
    {{- with .Values.podMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "ttygate.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: ttygate-admin
      # A pod is Pending until the agent's container starts, and the gateway has that to report.
      filterRunning: false
      relabelings:
        - {targetLabel: job, replacement: ttygate}
        - {targetLabel: agent, replacement: {{ quote .Release.Name }}}
        - {targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name]}
{{- end }}

{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "ttygate.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- /* Narrowed to this release, or a fleet would raise each alert once for every agent in it. */}}
  {{- $own := printf `job="ttygate",namespace=%q,agent=%q` .Release.Namespace .Release.Name }}
  {{- .Files.Get "files/alerts.yaml" | replace `job="ttygate"` $own | nindent 2 }}
{{- end }}

{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "ttygate.metadata" . | nindent 2 }}
    {{- with .Values.dashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  ttygate.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
