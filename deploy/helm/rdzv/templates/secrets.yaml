{{- /*
Each is made only if it is not there. As a hook it is no part of the release, so no upgrade,
rollback or uninstall replaces a token that you have rotated, or that running jobs have mounted.
*/}}
{{- $token := include "rdzv.tokenSecret" . }}
{{- if not (or .Values.token.existingSecret (lookup "v1" "Secret" .Release.Namespace $token)) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $token }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rdzv.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
type: Opaque
data:
  token: {{ randAlphaNum 48 | b64enc }}
{{- end }}

{{- $tls := include "rdzv.tlsSecret" . }}
{{- if and .Values.tls.enabled (not (or .Values.tls.existingSecret (lookup "v1" "Secret" .Release.Namespace $tls))) }}
{{- $name := include "rdzv.name" . }}
{{- $long := printf "%s.%s" $name .Release.Namespace }}
{{- $names := list $name $long (printf "%s.svc" $long) (printf "%s.svc.%s" $long .Values.clusterDomain) "localhost" }}
{{- $authority := genCA (printf "%s-ca" $name) 3650 }}
{{- $pair := genSignedCert $name (list "127.0.0.1") $names 3650 $authority }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $tls }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rdzv.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
type: kubernetes.io/tls
data:
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $pair.Cert }}
  tls.key: {{ b64enc $pair.Key }}
{{- end }}
