# No image is published: build the Dockerfile, and push it where the cluster can pull it.
image: ttygate:local
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# A Secret with the keys token and notify-token. Empty: the chart makes random ones and keeps them across upgrades.
# Set it if the chart is rendered with no access to the cluster, as Argo CD does, or each render makes new tokens.
existingSecret: ""

# Any other gateway setting, such as TTY_ORIGINS. Further keys of the Secret are files in /run/ttygate, for the _FILE settings.
settings: {}

# How long running turns may take to finish once the pod is deleted.
drainSeconds: 120

# The gateway fits its limits on sockets, turns and buffers to this memory limit, and logs them.
resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 384Mi}

storage:
  # Cannot change after the first install. History gets half of what is over 768 MiB, unless settings has TTY_MAX_HISTORY.
  size: 1Gi
  className: ""

agent:
  # Empty: the scripted demo agent. deploy/compose/mono-agent builds a real one. Any other needs mkdir.
  image: ""
  args: []
  # Each of these replaces a file in the image's /etc/mono-agent. They go in a ConfigMap, so keep keys in envFrom.
  config: {} # merged over files/mono-agent.config.json
  mcp: {} # merged over files/mcp.json
  identity: "" # IDENTITY.md
  url: http://127.0.0.1:7420/gui
  uid: 1000 # an account in that image
  env: []
  envFrom: [] # the model provider's key
  resources: {}
  securityContext: {} # merged over the chart's, which passes restricted Pod Security
  restartAfterSeconds: 120 # of not answering; 0 is never
  # Kept on a volume of the agent's own.
  folder: /agent
  home: /home/node
  storageSize: 5Gi
  volumes: []
  volumeMounts: []

# The names that clients use: for the certificate, the Ingress and the route.
hosts: []

tls:
  # local: the gateway's own CA. secret: secretName, reloaded when it changes. certManager: a Certificate from issuerRef.
  # acme: the gateway asks Let's Encrypt itself. none: plain HTTP, behind a mesh or an ingress.
  mode: local
  secretName: ""
  issuerRef: {} # {name: letsencrypt, kind: ClusterIssuer}

service:
  type: ClusterIP
  annotations: {}

# Gateway API: an HTTPRoute if tls.mode is none, else a TLSRoute for a passthrough listener.
route:
  enabled: false
  parentRefs: []

ingress:
  enabled: false
  className: ""
  tlsSecretName: "" # empty: the gateway's Secret, else the controller's default certificate
  annotations: {} # merged over the chart's, which are for ingress-nginx

# Closes the pod to all but these peers. The kubelet's probes and hooks are not affected.
networkPolicy:
  enabled: false
  clients: [] # empty: anyone may reach the main port
  scrapers: [] # empty: nobody may reach the admin port
  egress: [] # NetworkPolicy rules, which must allow DNS and the model's provider. Empty: the pod may reach anything

podMonitor:
  enabled: false
  labels: {}

# This release's alerts.
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar. One serves the whole fleet, so enable it in one release.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

extraContainers: [] # they share the agent's loopback, and so can drive it
runtimeClassName: "" # a sandbox, such as gvisor
podAnnotations: {}
podLabels: {}
serviceAccountName: "" # empty: the pod gets no API credential
nodeSelector: {}
tolerations: []
affinity: {}
