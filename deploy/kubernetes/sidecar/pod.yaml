apiVersion: apps/v1
kind: Deployment # or StatefulSet: the patch's target decides
metadata:
  name: NAME
spec:
  template:
    metadata:
      labels:
        ttygate/agent: NAME
    spec:
      terminationGracePeriodSeconds: 150 # TTY_DRAIN_TIMEOUT, and time for the agent to exit
      securityContext:
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch # or each start would open private files to the group
      initContainers:
        - name: ttygate-install
          image: ttygate
          args: [install, /opt/ttygate]
          volumeMounts:
            - {name: ttygate-tools, mountPath: /opt/ttygate}
          resources: &resources
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 384Mi}
          securityContext: &confined
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
        - name: ttygate
          image: ttygate
          restartPolicy: Always
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - {name: TTY_HANDLE, value: NAME}
            - {name: TTY_AGENT_URL, value: "http://127.0.0.1:7420/gui"}
            - {name: TTY_TOKEN_FILE, value: /run/ttygate/token}
            - {name: TTY_NOTIFY_TOKEN_FILE, value: /run/ttygate/notify-token}
            - {name: TTY_DRAIN_TIMEOUT, value: 120s}
            - {name: TTY_MAX_HISTORY, value: 128MiB} # see claim.yaml
            - name: TTY_TLS_HOSTS
              value: localhost,127.0.0.1,$(TTY_HANDLE)-ttygate,$(TTY_HANDLE)-ttygate.$(POD_NAMESPACE).svc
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
          resources: *resources
          securityContext: *confined
      containers:
        - name: agent
          env:
            - {name: TTY_NOTIFY_TOKEN_FILE, value: /run/ttygate/notify-token}
          # Holds back the agent's SIGTERM until no turn is running.
          lifecycle:
            preStop:
              $patch: replace
              httpGet: {path: /idle, port: 8091}
          volumeMounts:
            - {name: ttygate-tools, mountPath: /opt/ttygate, readOnly: true}
            - {name: ttygate-notify-token, mountPath: /run/ttygate, readOnly: true}
      volumes:
        - name: ttygate-data
          persistentVolumeClaim: {claimName: NAME-ttygate}
        - name: ttygate-tokens
          secret: {secretName: NAME-ttygate}
        - name: ttygate-notify-token
          secret:
            secretName: NAME-ttygate
            items:
              - {key: notify-token, path: notify-token}
        - name: ttygate-tools
          emptyDir: {}
