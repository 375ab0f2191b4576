{{- define "ttygate.name" -}}
{{ .Release.Name }}-ttygate
{{- end }}

{{- define "ttygate.selector" -}}
ttygate/agent: {{ .Release.Name | quote }}
{{- end }}

{{/* Every object's name and labels. It ends inside the labels, so that more can follow. */}}
{{- define "ttygate.metadata" -}}
name: {{ include "ttygate.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  app.kubernetes.io/name: ttygate
  app.kubernetes.io/instance: {{ .Release.Name | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "ttygate.secret" -}}
{{ .Values.existingSecret | default (include "ttygate.name" .) }}
{{- end }}

{{/* The Secret that holds the certificate; empty if there is none. */}}
{{- define "ttygate.tlsSecret" -}}
{{- if eq .Values.tls.mode "secret" }}{{ required "tls.mode=secret needs tls.secretName" .Values.tls.secretName }}
{{- else if eq .Values.tls.mode "certManager" }}{{ include "ttygate.name" . }}-tls
{{- end }}
{{- end }}

{{- define "ttygate.scheme" -}}
{{ eq .Values.tls.mode "none" | ternary "http" "https" }}
{{- end }}

{{- define "ttygate.port" -}}
{{ eq .Values.tls.mode "none" | ternary 80 443 }}
{{- end }}

{{/* The names by which the cluster knows the Service, with commas. */}}
{{- define "ttygate.serviceHosts" -}}
{{ include "ttygate.name" . }},{{ include "ttygate.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/* Half of what the spool's 512 MiB and the messages' 256 MiB leave of the volume, so that a copy of it fits too. */}}
{{- define "ttygate.maxHistory" -}}
{{- $unit := regexFind "[A-Za-z]+" .Values.storage.size }}
{{- $unitBytes := get (dict "M" 1e6 "G" 1e9 "T" 1e12 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776) $unit }}
{{- $mebibytes := divf (mulf (trimSuffix $unit .Values.storage.size) $unitBytes) 1048576 | floor }}
{{- div (sub $mebibytes 768) 2 | max 64 }}MiB
{{- end }}

{{/* The files that the values give the agent, as a map by name. */}}
{{- define "ttygate.agentFiles" -}}
{{- range $name, $own := dict "mono-agent.config.json" .Values.agent.config "mcp.json" .Values.agent.mcp }}
{{- with $own }}
{{ $name }}: {{ mergeOverwrite ($.Files.Get (print "files/" $name) | fromJson) . | toPrettyJson | toJson }}
{{- end }}
{{- end }}
{{- with .Values.agent.identity }}
IDENTITY.md: {{ toJson . }}
{{- end }}
{{- end }}

{{/* The gateway's settings as a map, with the user's on top. */}}
{{- define "ttygate.settings" -}}
{{- range $name, $instead := dict "TTY_TOKEN" "existingSecret" "TTY_NOTIFY_TOKEN" "existingSecret" "TTY_DRAIN_TIMEOUT" "drainSeconds" "TTY_AGENT_URL" "agent.url" "TTY_TLS" "tls.mode" }}
{{- if hasKey $.Values.settings $name }}{{ fail (printf "settings.%s: set %s instead" $name $instead) }}{{ end }}
{{- end }}
{{- range list "TTY_LISTEN" "TTY_ADMIN_LISTEN" "TTY_DATA_DIR" }}
{{- if hasKey $.Values.settings . }}{{ fail (printf "settings.%s cannot change: the pod's ports, probes and volumes depend on it" .) }}{{ end }}
{{- end }}
TTY_HANDLE: {{ .Release.Name | quote }}
TTY_AGENT_URL: {{ .Values.agent.url | quote }}
TTY_TOKEN_FILE: /run/ttygate/token
TTY_NOTIFY_TOKEN_FILE: /run/ttygate/notify-token
TTY_DRAIN_TIMEOUT: {{ .Values.drainSeconds | int }}s
TTY_MAX_HISTORY: {{ include "ttygate.maxHistory" . }}
{{- if include "ttygate.tlsSecret" . }}
TTY_TLS_CERT: /run/tls/tls.crt
TTY_TLS_KEY: /run/tls/tls.key
{{- else if eq .Values.tls.mode "acme" }}
TTY_ACME_DOMAINS: {{ join "," .Values.hosts | required "tls.mode=acme needs hosts" | quote }}
{{- else if eq .Values.tls.mode "none" }}
TTY_TLS: "off"
{{- else }}
TTY_TLS_HOSTS: {{ concat .Values.hosts (list "localhost,127.0.0.1" (include "ttygate.serviceHosts" .)) | join "," | quote }}
{{- end }}
{{- end }}

{{/* A container's security context, given its uid. */}}
{{- define "ttygate.confined" -}}
runAsUser: {{ int . }}
runAsGroup: {{ int . }}
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
{{- end }}

{{/* What the two containers of the gateway's image share. */}}
{{- define "ttygate.container" -}}
image: {{ .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
resources: {{ toJson .Values.resources }}
securityContext:
  {{- include "ttygate.confined" 65532 | nindent 2 }}
  readOnlyRootFilesystem: true
{{- end }}

{{/* What the two containers of the agent's image share. */}}
{{- define "ttygate.agentContainer" -}}
image: {{ .Values.agent.image | default .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
resources: {{ toJson .Values.agent.resources }}
securityContext:
  {{- mergeOverwrite (include "ttygate.confined" .Values.agent.uid | fromYaml) (.Values.agent.securityContext | default dict) | toYaml | nindent 2 }}
{{- end }}
