# Not run on JobSet's controller: the tests run the Job that it would make of this.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: jobset
spec:
  failurePolicy:
    maxRestarts: 3 # Of the whole set, once a Job has reached its backoffLimit.
  replicatedJobs:
    - name: node
      replicas: 1
      template:
        spec:
          completions: 2 # These two, times `replicas`, are --nnodes.
          parallelism: 2
          backoffLimit: 20
          template:
            metadata:
              labels:
                rdzv-client: "true"
            spec:
              restartPolicy: OnFailure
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
                    - --rdzv-endpoint=rdzv:29600
                    - --rdzv-id=jobset
                    - --nnodes=2
                    - --nproc-per-node=1
                    - --max-restarts=10
                    - /example/train.py
                    - /checkpoints/jobset.pt
                  env:
                    - name: RDZV_RUN_ID # The set's uid. A Job's would split a set of several Jobs.
                      valueFrom:
                        fieldRef:
                          fieldPath: metadata.labels['jobset.sigs.k8s.io/jobset-uid']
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
