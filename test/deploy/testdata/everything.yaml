# Turns on every optional object of the chart, with a real agent.
settings: {TTY_ORIGINS: "https://app.example.com", TTY_MAX_SOCKETS: 2000000, TTY_HANDLE: ops}
agent:
  image: registry.example.com/mono-agent:1
  config: {agent: {name: Ops}, runtime: {model: "openai:gpt-5"}}
  mcp: {mcpServers: {search: {url: "http://127.0.0.1:9000/mcp"}}}
  identity: |
    You are "Ops": brief.
  securityContext: {readOnlyRootFilesystem: true}
  env: [{name: TZ, value: UTC}]
  envFrom: [{secretRef: {name: provider}}]
  volumes: [{name: skills, configMap: {name: skills}}]
  volumeMounts: [{name: skills, mountPath: /skills}]
storage: {className: fast}
hosts: [ops.example.com]
tls: {mode: certManager, issuerRef: {name: letsencrypt, kind: ClusterIssuer}}
ingress: {enabled: true, className: nginx}
route: {enabled: true, parentRefs: [{name: public}]}
networkPolicy:
  enabled: true
  scrapers: [{namespaceSelector: {matchLabels: {team: monitoring}}}]
  egress: [{ports: [{port: 53, protocol: UDP}, {port: 443}]}]
runtimeClassName: gvisor
extraContainers:
  - name: search
    image: registry.example.com/search:1
    securityContext: {runAsUser: 2000, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
podMonitor: {enabled: true, labels: {release: prometheus}}
prometheusRule: {enabled: true}
dashboard: {enabled: true}
podLabels: {team: ops}
podAnnotations: {example.com/owner: ops}
serviceAccountName: agent
imagePullSecrets: [{name: registry}]
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: dedicated, operator: Exists}]
