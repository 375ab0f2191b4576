# An agent's workload as it might be before it gets the sidecar.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ops-bot
  labels:
    ttygate/sidecar: "true"
spec:
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1}}
  selector:
    matchLabels: {app: ops-bot}
  template:
    metadata:
      labels: {app: ops-bot}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: main
          image: registry.example.com/mono-agent:1
          env: [{name: TZ, value: UTC}]
          volumeMounts: [{name: folder, mountPath: /agent}]
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          securityContext: &confined
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
        - name: logs
          image: registry.example.com/logs:1
          securityContext: *confined
      volumes: [{name: folder, emptyDir: {}}]
