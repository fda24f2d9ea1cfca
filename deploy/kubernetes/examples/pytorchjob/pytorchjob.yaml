# Not run on Kubeflow's training operator: the tests run the pods that it would make of this.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: pytorchjob
spec:
  nprocPerNode: "1"
  elasticPolicy:
    rdzvBackend: rdzv
    rdzvHost: rdzv
    rdzvPort: 29600
    rdzvId: pytorchjob
    minReplicas: 2
    maxReplicas: 3
    maxRestarts: 10
  pytorchReplicaSpecs:
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template:
        metadata:
          labels:
            rdzv-client: "true"
        spec:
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
            - name: pytorch
              image: trainer:0.2.0 # From deploy/trainer.Dockerfile.
              command: [torchrun, /example/train.py, /checkpoints/pytorchjob.pt]
              env:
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
