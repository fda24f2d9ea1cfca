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
      # A pod that gets a node only after the others have finished times out, and must stay ended.
      restartPolicy: Never
      terminationGracePeriodSeconds: 330 # An evicted pod waits up to 5 minutes for a checkpoint.
      shareProcessNamespace: true # As process 1, torchrun would miss a SIGTERM while it loads.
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
          image: trainer:0.2.0 # From deploy/trainer.Dockerfile.
          command:
            - torchrun
            - --rdzv-backend=rdzv
            - --rdzv-endpoint=$(RDZV_ENDPOINT)
            - --rdzv-id=elastic
            - --nnodes=2:3
            - --nproc-per-node=1
            - --max-restarts=10
            - /example/train.py
            - /checkpoints/elastic.pt
          env:
            - name: RDZV_ENDPOINT
              value: rdzv:29600
            - name: RDZV_RUN_ID # Pods of a deleted Job never mix with those of its successor.
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
            - name: RDZV_HOST_NAME # So that blame and drains land on machines, not on pods.
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: RDZV_TOKEN_FILE
              value: /etc/rdzv/token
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
            - name: shm
              mountPath: /dev/shm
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
        - name: shm # A container's own has 64 MB, too little for NCCL and data loaders.
          emptyDir:
            medium: Memory
