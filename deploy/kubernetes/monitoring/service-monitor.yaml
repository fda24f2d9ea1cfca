apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: rdzv
  labels:
    app.kubernetes.io/name: rdzv
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rdzv
  endpoints:
    - port: http
      interval: 15s
