apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: example-checkpoints
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 1Gi
