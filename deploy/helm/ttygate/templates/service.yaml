apiVersion: v1
kind: Service
metadata:
  {{- include "ttygate.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "ttygate.selector" . | nindent 4 }}
  # There is no other pod to turn to, and an unready gateway still takes messages and ACME challenges.
  publishNotReadyAddresses: true
  ports:
    - name: {{ include "ttygate.scheme" . }}
      port: {{ include "ttygate.port" . }}
      targetPort: 8090
      appProtocol: {{ eq .Values.tls.mode "none" | ternary "kubernetes.io/ws" "https" }}
