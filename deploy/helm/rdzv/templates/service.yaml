apiVersion: v1
kind: Service
metadata:
  name: {{ include "rdzv.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rdzv.labels" . | nindent 4 }}
spec:
  {{- if .Values.etcd.endpoints }}
  clusterIP: None # The name stands for every server, and clients find the active one themselves.
  {{- end }}
  selector: {{- include "rdzv.selector" . | nindent 4 }}
  ports:
    - name: grpc
      port: 29600
      targetPort: grpc
      # Not "grpc": a mesh's HTTP/2 proxy would answer the pings that tell frozen from busy.
      appProtocol: tcp
    - name: http
      port: 29601
      targetPort: http
