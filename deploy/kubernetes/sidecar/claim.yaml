apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: NAME-ttygate
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi # the spool's 512 MiB, the messages' 256 MiB, and TTY_MAX_HISTORY twice
