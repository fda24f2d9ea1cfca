apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rdzv
  labels:
    app.kubernetes.io/name: rdzv
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: rdzv
  policyTypes: [Ingress]
  ingress:
    - from: # Pods with this label, in any namespace.
        - namespaceSelector: {}
          podSelector:
            matchLabels:
              rdzv-client: "true"
        - podSelector: # The `rdzv` command in a server's pod.
            matchLabels:
              app.kubernetes.io/name: rdzv
      ports:
        - port: grpc
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: http
