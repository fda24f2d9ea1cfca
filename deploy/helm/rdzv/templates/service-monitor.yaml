{{- if .Values.monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "rdzv.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "rdzv.labels" . | fromYaml) (.Values.monitoring.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "rdzv.selector" . | nindent 6 }}
  endpoints:
    - port: http
      interval: 15s
      {{- if .Values.tls.enabled }}
      scheme: https
      tlsConfig:
        serverName: {{ include "rdzv.name" . }}.{{ .Release.Namespace }}.svc
        ca:
          secret:
            name: {{ include "rdzv.tlsSecret" . | quote }}
            key: ca.crt
      {{- end }}
{{- end }}
