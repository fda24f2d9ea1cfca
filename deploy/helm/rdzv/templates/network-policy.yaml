{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "rdzv.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rdzv.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "rdzv.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: # Pods with this label, in any namespace.
        - namespaceSelector: {}
          podSelector:
            matchLabels:
              rdzv-client: "true"
        - podSelector: # The `rdzv` command in a server's pod.
            matchLabels: {{- include "rdzv.selector" . | nindent 14 }}
        {{- with .Values.networkPolicy.extraClients }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      ports:
        - port: grpc
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ quote .Values.networkPolicy.monitoringNamespace }}
      ports:
        - port: http
{{- end }}
