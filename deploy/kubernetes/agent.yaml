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
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
