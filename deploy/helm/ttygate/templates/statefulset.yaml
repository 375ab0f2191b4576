{{- $agent := .Values.agent }}
{{- $tlsSecret := include "ttygate.tlsSecret" . }}
{{- $agentFiles := include "ttygate.agentFiles" . | fromYaml }}
{{- if and $agentFiles (not $agent.image) }}{{ fail "agent.config, agent.mcp and agent.identity need agent.image: the demo agent reads no files" }}{{ end }}
# A StatefulSet never runs two pods at once, which neither the agent's folder nor the gateway's would allow.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "ttygate.metadata" . | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ include "ttygate.name" . }}
  podManagementPolicy: Parallel # lets an upgrade replace a pod that is not ready
  selector:
    matchLabels:
      {{- include "ttygate.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "ttygate.selector" . | fromYaml) .Values.podLabels | toJson }}
      # A file mounted by subPath is never updated, so a change has to replace the pod.
      annotations: {{ merge (dict "ttygate/agent-files" (toJson $agentFiles | sha256sum)) .Values.podAnnotations | toJson }}
    spec:
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 30 }}
      automountServiceAccountToken: {{ not (empty .Values.serviceAccountName) }}
      {{- range $key, $value := pick .Values "serviceAccountName" "runtimeClassName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch # or each start would open private files to the group
      initContainers:
        {{- if $agent.image }}
        # mono-agent starts only in a folder and a home that it owns, and the kubelet would make them root's.
        - name: agent-folders
          {{- include "ttygate.agentContainer" . | nindent 10 }}
          command: [mkdir, -p, -m, "700", /volume/folder, /volume/home]
          volumeMounts:
            - {name: agent, mountPath: /volume}
        {{- end }}
        - name: ttygate-install
          {{- include "ttygate.container" . | nindent 10 }}
          args: [install, /opt/ttygate]
          volumeMounts:
            - {name: ttygate-tools, mountPath: /opt/ttygate}
        - name: ttygate
          {{- include "ttygate.container" . | nindent 10 }}
          restartPolicy: Always
          env:
            {{- range $name, $value := mergeOverwrite (include "ttygate.settings" . | fromYaml) .Values.settings }}
            - name: {{ $name }}
              value: {{ kindIs "string" $value | ternary $value (int64 $value) | quote }}
            {{- end }}
          ports:
            - {name: ttygate, containerPort: 8090}
            - {name: ttygate-admin, containerPort: 8091}
          # The agent starts only after this probe passes, so it must not be /readyz, which waits for the agent.
          startupProbe:
            httpGet: {path: /healthz, port: 8091}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: 8091}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: 8091}
            periodSeconds: 5
            timeoutSeconds: 3
          # A native sidecar gets SIGTERM only after the agent has exited, which is too late to drain.
          lifecycle:
            preStop:
              exec: {command: [ttygate, drain]}
          volumeMounts:
            - {name: ttygate-data, mountPath: /data}
            - {name: ttygate-tokens, mountPath: /run/ttygate, readOnly: true}
            {{- if $tlsSecret }}
            - {name: ttygate-tls, mountPath: /run/tls, readOnly: true}
            {{- end }}
      containers:
        - name: agent
          {{- include "ttygate.agentContainer" . | nindent 10 }}
          args: {{ empty $agent.image | ternary (list "demo" "agent") $agent.args | toJson }}
          env:
            - {name: TTY_NOTIFY_TOKEN_FILE, value: /run/ttygate/notify-token}
            - {name: TTY_AGENT_URL, value: {{ quote $agent.url }}}
            {{- with $agent.env }}{{ toYaml . | nindent 12 }}{{ end }}
          envFrom: {{ toJson $agent.envFrom }}
          {{- /* The default is repeated for helm upgrade --reuse-values, which does not read values.yaml. */}}
          {{- with dig "restartAfterSeconds" 120 $agent }}
          # The agent listens on loopback, where the kubelet's own probes cannot reach.
          startupProbe:
            exec: {command: [/opt/ttygate/ttygate, health, agent]}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 300
          livenessProbe:
            exec: {command: [/opt/ttygate/ttygate, health, agent]}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: {{ div (add . 9) 10 }}
            terminationGracePeriodSeconds: 10 # a frozen agent's turns will not finish
          {{- end }}
          # Holds back the agent's SIGTERM until no turn is running.
          lifecycle:
            preStop:
              httpGet: {path: /idle, port: 8091}
          volumeMounts:
            - {name: ttygate-tools, mountPath: /opt/ttygate, readOnly: true}
            - {name: ttygate-notify-token, mountPath: /run/ttygate, readOnly: true}
            {{- if $agent.image }}
            - {name: agent, mountPath: {{ quote $agent.folder }}, subPath: folder}
            - {name: agent, mountPath: {{ quote $agent.home }}, subPath: home}
            {{- end }}
            {{- /* mono-agent refuses a symbolic link, which a ConfigMap's file is without subPath. */}}
            {{- range $name, $_ := $agentFiles }}
            - {name: ttygate-agent-files, mountPath: /etc/mono-agent/{{ $name }}, subPath: {{ $name }}, readOnly: true}
            {{- end }}
            {{- with $agent.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
        {{- with .Values.extraContainers }}{{ toYaml . | nindent 8 }}{{ end }}
      volumes:
        - name: ttygate-tools
          emptyDir: {}
        - name: ttygate-tokens
          secret:
            secretName: {{ include "ttygate.secret" . }}
        - name: ttygate-notify-token
          secret:
            secretName: {{ include "ttygate.secret" . }}
            items:
              - {key: notify-token, path: notify-token}
        {{- if $tlsSecret }}
        - name: ttygate-tls
          secret:
            secretName: {{ $tlsSecret }}
        {{- end }}
        {{- if $agentFiles }}
        - name: ttygate-agent-files
          configMap:
            name: {{ include "ttygate.name" . }}-agent
        {{- end }}
        {{- with $agent.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
  # These cannot change later, so the demo agent gets a claim too: an upgrade can then bring a real one.
  volumeClaimTemplates:
    {{- range $name, $size := dict "ttygate-data" .Values.storage.size "agent" $agent.storageSize }}
    - metadata:
        name: {{ $name }}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $.Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ $size }}
    {{- end }}
