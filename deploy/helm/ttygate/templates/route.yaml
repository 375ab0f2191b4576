{{- if .Values.route.enabled }}
{{- if not (and .Values.hosts .Values.route.parentRefs) }}{{ fail "route.enabled needs hosts and route.parentRefs" }}{{ end }}
{{- $plain := eq .Values.tls.mode "none" }}
apiVersion: gateway.networking.k8s.io/v1
kind: {{ $plain | ternary "HTTPRoute" "TLSRoute" }}
metadata:
  {{- include "ttygate.metadata" . | nindent 2 }}
spec:
  parentRefs: {{ toJson .Values.route.parentRefs }}
  hostnames: {{ toJson .Values.hosts }}
  rules:
    - backendRefs:
        - name: {{ include "ttygate.name" . }}
          port: {{ include "ttygate.port" . }}
      {{- if $plain }}
      timeouts:
        request: 0s # a socket or a turn has no time limit
      {{- end }}
{{- end }}
