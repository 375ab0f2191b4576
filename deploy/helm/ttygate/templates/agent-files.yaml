{{- with include "ttygate.agentFiles" . | fromYaml }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- set (include "ttygate.metadata" $ | fromYaml) "name" (printf "%s-agent" (include "ttygate.name" $)) | toYaml | nindent 2 }}
data: {{ toJson . }}
{{- end }}
