apiVersion: apps/v1
kind: Deployment
metadata:
  name: rdzv
  labels:
    app.kubernetes.io/name: rdzv
spec:
  replicas: 1
  strategy:
    type: Recreate # One server holds the state's lock. Running jobs wait out the gap.
  selector:
    matchLabels:
      app.kubernetes.io/name: rdzv
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rdzv
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: server
          image: rdzv:0.2.0
          command: [rdzv-server]
          env:
            - name: RDZV_LISTEN
              value: 0.0.0.0:29600
            - name: RDZV_HTTP
              value: 0.0.0.0:29601
            - name: RDZV_STATE
              value: /var/lib/rdzv/state
            - name: RDZV_TOKEN_FILE
              value: /etc/rdzv/token
            - name: RDZV_LOG_FORMAT
              value: json
            - name: RDZV_ENDPOINT # For `kubectl exec deployment/rdzv -- rdzv jobs`.
              value: rdzv:29600
          ports:
            - name: grpc
              containerPort: 29600
            - name: http
              containerPort: 29601
          startupProbe: # Reading a large state takes a while.
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe: # Patient: thousands of ranks that join at once keep it busy.
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests:
              cpu: "1"
              memory: 512Mi
            limits: # None on the CPU: a throttled server delays every job.
              memory: 4Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: state
              mountPath: /var/lib/rdzv
            - name: token # No subPath, so that a new token arrives without a restart.
              mountPath: /etc/rdzv
              readOnly: true
      volumes:
        - name: state
          persistentVolumeClaim:
            claimName: rdzv-state
        - name: token
          secret:
            secretName: rdzv-token
            defaultMode: 0440
            items:
              - key: token
                path: token
