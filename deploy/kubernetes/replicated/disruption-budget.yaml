apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rdzv
  labels:
    app.kubernetes.io/name: rdzv
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: rdzv
