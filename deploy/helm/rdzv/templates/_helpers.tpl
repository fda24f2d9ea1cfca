{{/* It always holds "rdzv", by which the alert RdzvServerDown finds its targets. */}}
{{- define "rdzv.name" -}}
{{- .Release.Name }}{{ if not (contains "rdzv" .Release.Name) }}-rdzv{{ end }}
{{- end }}

{{- define "rdzv.selector" -}}
app.kubernetes.io/name: rdzv
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "rdzv.labels" -}}
{{ include "rdzv.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "rdzv.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "rdzv.tokenSecret" -}}
{{ .Values.token.existingSecret | default (printf "%s-token" (include "rdzv.name" .)) }}
{{- end }}

{{- define "rdzv.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (printf "%s-tls" (include "rdzv.name" .)) }}
{{- end }}

{{- define "rdzv.claim" -}}
{{ .Values.persistence.existingClaim | default (printf "%s-state" (include "rdzv.name" .)) }}
{{- end }}

{{- define "rdzv.replicas" -}}
{{- if kindIs "invalid" .Values.replicas }}{{ .Values.etcd.endpoints | empty | ternary 1 3 }}
{{- else }}{{ .Values.replicas }}{{ end }}
{{- end }}

{{/* Combinations of values that the schema would refuse without saying what to do. */}}
{{- define "rdzv.check" -}}
{{- $etcd := .Values.etcd }}
{{- if and (gt (include "rdzv.replicas" . | int) 1) (not $etcd.endpoints) }}
{{- fail "Several servers need a journal to share. Set etcd.endpoints, or leave replicas at 1." }}
{{- end }}
{{- if and .Values.tls.existingSecret (not .Values.tls.enabled) }}
{{- fail "tls.existingSecret is set, but TLS is off. Set tls.enabled=true too." }}
{{- end }}
{{- if and (or $etcd.tlsSecret $etcd.user) (not $etcd.endpoints) }}
{{- fail "There are credentials for etcd, but no etcd. Set etcd.endpoints too." }}
{{- end }}
{{- if ne (empty $etcd.user) (empty $etcd.passwordSecret) }}
{{- fail "etcd.user and etcd.passwordSecret go together. Set both, or neither." }}
{{- end }}
{{- end }}

{{- define "rdzv.probe" -}}
httpGet:
  path: {{ .path }}
  port: http
  {{- if .tls }}
  scheme: HTTPS
  {{- end }}
{{- end }}
