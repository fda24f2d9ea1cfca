{{- if .Values.monitoring.dashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "rdzv.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "rdzv.labels" . | fromYaml) (.Values.monitoring.dashboardLabels | default dict) | toYaml | nindent 4 }}
data:
  rdzv.json: {{ .Files.Get "files/dashboard.json" | mustFromJson | toJson | quote }}
{{- end }}
