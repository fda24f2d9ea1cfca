apiVersion: v1
kind: Service
metadata:
  name: rdzv
  labels:
    app.kubernetes.io/name: rdzv
spec:
  selector:
    app.kubernetes.io/name: rdzv
  ports:
    - name: grpc
      port: 29600
      targetPort: grpc
      # Not "grpc": a mesh's HTTP/2 proxy would answer the pings that tell frozen from busy.
      appProtocol: tcp
    - name: http
      port: 29601
      targetPort: http
