{{- include "rdzv.check" . }}
{{- $name := include "rdzv.name" . }}
{{- $etcd := .Values.etcd }}
{{- $tls := .Values.tls.enabled }}

{{- /* RDZV_ENDPOINT and RDZV_TLS_CA are for the `rdzv` command in the pod. */}}
{{- $env := dict "RDZV_LISTEN" "0.0.0.0:29600" "RDZV_HTTP" "0.0.0.0:29601" }}
{{- $env = merge $env (dict "RDZV_STATE" "/var/lib/rdzv/state" "RDZV_TOKEN_FILE" "/etc/rdzv/token") }}
{{- $_ := set $env "RDZV_ENDPOINT" (printf "%s:29600" $name) }}
{{- if $tls }}
{{- $_ = set $env "RDZV_TLS_CERT" "/etc/rdzv-tls/tls.crt" }}
{{- $_ = set $env "RDZV_TLS_KEY" "/etc/rdzv-tls/tls.key" }}
{{- $_ = set $env "RDZV_TLS_CA" "/etc/rdzv-tls/ca.crt" }}
{{- end }}
{{- if $etcd.endpoints }}
{{- $prefix := $etcd.prefix | default (printf "%s.%s" $name .Release.Namespace) }}
{{- $_ = set $env "RDZV_STATE" (printf "etcd://%s/%s" (join "," $etcd.endpoints) $prefix) }}
{{- end }}
{{- if $etcd.tlsSecret }}
{{- $_ = set $env "RDZV_ETCD_CA" "/etc/rdzv-etcd/ca.crt" }}
{{- $_ = set $env "RDZV_ETCD_CERT" "/etc/rdzv-etcd/tls.crt" }}
{{- $_ = set $env "RDZV_ETCD_KEY" "/etc/rdzv-etcd/tls.key" }}
{{- end }}
{{- if $etcd.user }}
{{- $_ = set $env "RDZV_ETCD_USER" $etcd.user }}
{{- $_ = set $env "RDZV_ETCD_PASSWORD_FILE" "/etc/rdzv-etcd-password/password" }}
{{- end }}
{{- range $variable, $value := .Values.settings }}
{{- if hasKey $env $variable }}
{{- fail (printf "The chart sets %s from its other values. Take it out of `settings`." $variable) }}
{{- end }}
{{- /* As JSON, since a template would write 1000000 as 1e+06. */}}
{{- $_ = set $env $variable (kindIs "string" $value | ternary $value (toJson $value)) }}
{{- end }}
{{- $env = merge $env (dict "RDZV_LOG_FORMAT" "json") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rdzv.labels" . | nindent 4 }}
spec:
  replicas: {{ include "rdzv.replicas" . }}
  {{- if $etcd.endpoints }}
  minReadySeconds: 35 # Clients may see a cached answer from the cluster's DNS for 30 s.
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  {{- else }}
  strategy:
    type: Recreate # One server holds the state's lock. Running jobs wait out the gap.
  {{- end }}
  selector:
    matchLabels: {{- include "rdzv.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "rdzv.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- if and $etcd.endpoints (not .Values.affinity) }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "rdzv.selector" . | nindent 20 }}
      {{- end }}
      containers:
        - name: server
          image: {{ include "rdzv.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [rdzv-server]
          env:
            {{- range $variable, $value := $env }}
            - name: {{ $variable }}
              value: {{ quote $value }}
            {{- end }}
          ports:
            - name: grpc
              containerPort: 29600
            - name: http
              containerPort: 29601
          startupProbe: # Reading a large state takes a while.
            {{- include "rdzv.probe" (dict "path" "/healthz" "tls" $tls) | nindent 12 }}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe: # By /readyz a standby would never be ready, and a rollout never finish.
            {{- include "rdzv.probe" (dict "path" (empty $etcd.endpoints | ternary "/readyz" "/healthz") "tls" $tls) | nindent 12 }}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe: # Patient: thousands of ranks that join at once keep it busy.
            {{- include "rdzv.probe" (dict "path" "/healthz" "tls" $tls) | nindent 12 }}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          {{- $secrets := dict "tls" (and $tls (include "rdzv.tlsSecret" .)) "etcd" $etcd.tlsSecret "etcd-password" $etcd.passwordSecret }}
          volumeMounts:
            {{- if not $etcd.endpoints }}
            - name: state
              mountPath: /var/lib/rdzv
            {{- end }}
            - name: token # No subPath, so that a new token arrives without a restart.
              mountPath: /etc/rdzv
              readOnly: true
            {{- range $volume, $secret := $secrets }}
            {{- if $secret }}
            - name: {{ $volume }}
              mountPath: /etc/rdzv-{{ $volume }}
              readOnly: true
            {{- end }}
            {{- end }}
      volumes:
        {{- if not $etcd.endpoints }}
        - name: state
          persistentVolumeClaim:
            claimName: {{ include "rdzv.claim" . | quote }}
        {{- end }}
        - name: token
          secret:
            secretName: {{ include "rdzv.tokenSecret" . | quote }}
            defaultMode: 0440
            items:
              - key: token
                path: token
        {{- range $volume, $secret := $secrets }}
        {{- if $secret }}
        - name: {{ $volume }}
          secret:
            secretName: {{ quote $secret }}
            defaultMode: 0440
        {{- end }}
        {{- end }}
