# What all TrainJobs on rdzv share. Their `spec.trainer` adds to the container `node`.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: torch-rdzv
spec:
  mlPolicy:
    numNodes: 1
    torch: {}
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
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
                    - name: node
                      image: trainer:0.2.0 # From deploy/trainer.Dockerfile.
                      env:
                        - name: PET_RDZV_BACKEND # torchrun reads PET_<FLAG> for each of its flags.
                          value: rdzv
                        - name: PET_RDZV_ENDPOINT
                          value: rdzv:29600
                        - name: PET_RDZV_ID # The TrainJob's name.
                          valueFrom:
                            fieldRef:
                              fieldPath: metadata.labels['jobset.sigs.k8s.io/jobset-name']
                        - name: PET_MAX_RESTARTS
                          value: "10"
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
