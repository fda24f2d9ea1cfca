# Stock torch in the trainer, and the agent as a native sidecar (Kubernetes 1.29 or later).
apiVersion: batch/v1
kind: Job
metadata:
  name: indexed
spec:
  completionMode: Indexed
  completions: 2 # These two and both --nnodes below go together.
  parallelism: 2
  backoffLimit: 40 # One failure restarts the trainer of every pod, and each restart counts.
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
      initContainers:
        - name: agent
          image: rdzv:0.2.0
          restartPolicy: Always # It starts before the trainer, and stops after it.
          command:
            - rdzv
            - agent
            - --nnodes=2
            - --port=29500
            - --probe=:29602
            - --rejoin-grace=0 # Under one torchrun, a node that joins again has been restarted.
          env:
            - name: RDZV_ENDPOINT
              value: rdzv:29600
            - name: RDZV_JOB
              value: indexed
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
          startupProbe:
            httpGet:
              path: /healthz
              port: 29602
            periodSeconds: 1
            failureThreshold: 60
          resources:
            requests:
              cpu: 100m
              memory: 80Mi
            limits:
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: token
              mountPath: /etc/rdzv
              readOnly: true
      containers:
        - name: trainer
          image: docker.io/pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
          command:
            - torchrun
            - --nnodes=2
            - --node-rank=$(NODE_RANK)
            - --nproc-per-node=1
            - --master-addr=$(MASTER_ADDR)
            - --master-port=$(MASTER_PORT)
            - --max-restarts=0 # The kubelet restarts, so that every run gets a generation.
            - /example/train.py
            - /checkpoints/indexed.pt
          env:
            - name: NODE_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: MASTER_ADDR
              value: 127.0.0.1
            - name: MASTER_PORT
              value: "29500"
            - name: TORCHELASTIC_USE_AGENT_STORE
              value: "True"
            - name: USER # torch asks for a name, and this uid has none in the image.
              value: trainer
          livenessProbe: # The agent's port. It fails while this trainer's generation is dead.
            httpGet:
              path: /trainer
              port: 29602
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 3
            terminationGracePeriodSeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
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
