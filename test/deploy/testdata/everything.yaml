# Turns on every optional object of the chart, with a real agent.
settings: {TTY_ORIGINS: "https://app.example.com", TTY_MAX_SOCKETS: 2000000, TTY_HANDLE: ops}
agent:
  image: registry.example.com/mono-agent:1
  env: [{name: TZ, value: UTC}]
  envFrom: [{secretRef: {name: provider}}]
  volumes: [{name: skills, configMap: {name: skills}}]
  volumeMounts: [{name: skills, mountPath: /skills}]
storage: {className: fast}
hosts: [ops.example.com]
tls: {mode: certManager, issuerRef: {name: letsencrypt, kind: ClusterIssuer}}
ingress: {enabled: true, className: nginx}
route: {enabled: true, parentRefs: [{name: public}]}
networkPolicy: {enabled: true, scrapers: [{namespaceSelector: {matchLabels: {team: monitoring}}}]}
podMonitor: {enabled: true, labels: {release: prometheus}}
prometheusRule: {enabled: true}
dashboard: {enabled: true}
podLabels: {team: ops}
podAnnotations: {example.com/owner: ops}
serviceAccountName: agent
imagePullSecrets: [{name: registry}]
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: dedicated, operator: Exists}]
