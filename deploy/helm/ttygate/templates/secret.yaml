{{- if not .Values.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "ttygate.name" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "ttygate.metadata" . | nindent 2 }}
data:
  {{- range list "token" "notify-token" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 40 | b64enc) }}
  {{- end }}
{{- end }}
