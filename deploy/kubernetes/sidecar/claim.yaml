apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: NAME-ttygate
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi # the store's 256 MiB and the spool's 512 MiB
