# Elastic torchrun: it trains on with two pods, and takes a third in when there is one.
apiVersion: batch/v1
kind: Job
metadata:
  name: elastic
spec:
  parallelism: 3 # With no `completions`, no pod is replaced once one has succeeded.
  backoffLimit: 20
  template:
    metadata:
      labels:
        rdzv-client: "true"
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: trainer
          image: trainer # Your image, with torch and with `pip install` of this repository.
          command:
            - torchrun
            - --rdzv-backend=rdzv
            - --rdzv-endpoint=$(RDZV_ENDPOINT)
            - --rdzv-id=elastic
            - --nnodes=2:3
            - --nproc-per-node=1
            - --max-restarts=10
            - --local-addr=$(POD_IP) # Other pods cannot resolve this pod's name.
            - /example/train.py
            - /checkpoints/elastic.pt
          env:
            - name: RDZV_ENDPOINT
              value: rdzv:29600
            - name: RDZV_RUN_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
            - name: RDZV_TOKEN_FILE
              value: /etc/rdzv/token
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: USER # torch asks for a name, and this uid has none in the image.
              value: trainer
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: token
              mountPath: /etc/rdzv
              readOnly: true
            - name: script
              mountPath: /example
            - name: checkpoints
              mountPath: /checkpoints
      volumes:
        - name: token
          secret:
            secretName: rdzv-token
            defaultMode: 0440
        - name: script
          configMap:
            name: example-script
        - name: checkpoints
          persistentVolumeClaim:
            claimName: example-checkpoints
