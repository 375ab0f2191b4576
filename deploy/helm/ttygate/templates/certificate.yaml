{{- if eq .Values.tls.mode "certManager" }}
{{- $_ := required "tls.mode=certManager needs tls.issuerRef.name" .Values.tls.issuerRef.name }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "ttygate.metadata" . | nindent 2 }}
spec:
  secretName: {{ include "ttygate.tlsSecret" . }}
  issuerRef: {{ toJson .Values.tls.issuerRef }}
  dnsNames: {{ .Values.hosts | default (include "ttygate.serviceHosts" . | splitList ",") | toJson }}
  privateKey: {algorithm: ECDSA, size: 256} # a far cheaper handshake than RSA's
{{- end }}
