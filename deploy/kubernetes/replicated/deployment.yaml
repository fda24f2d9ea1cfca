apiVersion: apps/v1
kind: Deployment
metadata:
  name: rdzv
spec:
  replicas: 3
  minReadySeconds: 35 # Clients may see a cached answer from the cluster's DNS for 30 s.
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    spec:
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: rdzv
      containers:
        - name: server
          env:
            - name: RDZV_STATE
              value: null
              valueFrom:
                configMapKeyRef:
                  name: rdzv-state
                  key: url
            - name: RDZV_ETCD_CA
              value: /etc/rdzv-etcd/ca.crt
            - name: RDZV_ETCD_CERT
              value: /etc/rdzv-etcd/tls.crt
            - name: RDZV_ETCD_KEY
              value: /etc/rdzv-etcd/tls.key
          # Not /readyz: a standby would never be ready, and a rollout would never finish.
          readinessProbe:
            httpGet:
              path: /healthz
          volumeMounts:
            - mountPath: /var/lib/rdzv
              $patch: delete
            - name: etcd
              mountPath: /etc/rdzv-etcd
              readOnly: true
      volumes:
        - name: state
          $patch: delete
        - name: etcd # The pods wait until you have made this Secret.
          secret:
            secretName: rdzv-etcd-client
            defaultMode: 0440
