apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: demo
  labels:
    ttygate/sidecar: "true"
spec:
  serviceName: demo-ttygate
  podManagementPolicy: Parallel # lets an update replace a pod that is not ready
  selector:
    matchLabels: {app.kubernetes.io/name: demo}
  template:
    metadata:
      labels: {app.kubernetes.io/name: demo}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: demo
          image: ttygate
          args: [demo, agent]
          env:
            - {name: TTY_AGENT_URL, value: "http://127.0.0.1:7420/gui"}
          # Restarts an agent that has not answered for two minutes. The sidecar brings this program.
          livenessProbe:
            exec: {command: [/opt/ttygate/ttygate, health, agent]}
            timeoutSeconds: 10
            failureThreshold: 12
            terminationGracePeriodSeconds: 10 # a frozen agent's turns will not finish
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
