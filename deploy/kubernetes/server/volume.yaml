apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: rdzv-state
  labels:
    app.kubernetes.io/name: rdzv
spec:
  accessModes: [ReadWriteOnce] # Block storage. SQLite is not safe on NFS.
  resources:
    requests:
      storage: 10Gi
