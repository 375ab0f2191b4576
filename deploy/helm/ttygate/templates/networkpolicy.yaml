{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "ttygate.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "ttygate.selector" . | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  {{- with .Values.networkPolicy.egress }}
  egress: {{ toJson . }}
  {{- end }}
  ingress:
    - ports: [{port: 8090}]
      from: {{ toJson .Values.networkPolicy.clients }}
    {{- with .Values.networkPolicy.scrapers }}
    - ports: [{port: 8091}]
      from: {{ toJson . }}
    {{- else }}
    {{- if .Values.podMonitor.enabled }}{{ fail "with networkPolicy.enabled, podMonitor needs networkPolicy.scrapers" }}{{ end }}
    {{- end }}
{{- end }}
