{{- define "ttygate.ingressAnnotations" -}}
nginx.ingress.kubernetes.io/backend-protocol: {{ include "ttygate.scheme" . | upper }}
# Sockets are pinged every 20 s, but a turn on the operator proxy may be silent for an hour.
nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
nginx.ingress.kubernetes.io/proxy-send-timeout: "3600"
nginx.ingress.kubernetes.io/proxy-buffering: "off"
# The gateway has limits of its own.
nginx.ingress.kubernetes.io/proxy-body-size: "0"
nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
{{- end }}

{{- if .Values.ingress.enabled }}
{{- if not .Values.hosts }}{{ fail "ingress.enabled needs hosts" }}{{ end }}
{{- if eq .Values.tls.mode "acme" }}{{ fail "an Ingress ends TLS, so the challenge of tls.mode=acme cannot reach the gateway" }}{{ end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "ttygate.metadata" . | nindent 2 }}
  annotations: {{ mergeOverwrite (include "ttygate.ingressAnnotations" . | fromYaml) .Values.ingress.annotations | toJson }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: {{ toJson .Values.hosts }}
      {{- with .Values.ingress.tlsSecretName | default (include "ttygate.tlsSecret" .) }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    {{- range .Values.hosts }}
    - host: {{ quote . }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "ttygate.name" $ }}
                port:
                  name: {{ include "ttygate.scheme" $ }}
    {{- end }}
{{- end }}
