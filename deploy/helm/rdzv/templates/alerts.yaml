{{- if .Values.monitoring.alerts }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "rdzv.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "rdzv.labels" . | fromYaml) (.Values.monitoring.labels | default dict) | toYaml | nindent 4 }}
{{- /* This file and the dashboard's are links, which `helm package` replaces by their content. */}}
spec: {{- .Files.Get "files/alerts.yml" | nindent 2 }}
{{- end }}
