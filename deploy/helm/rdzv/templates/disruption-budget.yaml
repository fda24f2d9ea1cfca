{{- if .Values.etcd.endpoints }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "rdzv.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rdzv.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "rdzv.selector" . | nindent 6 }}
{{- end }}
