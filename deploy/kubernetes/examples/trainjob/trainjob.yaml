# Not run on Kubeflow Trainer 2's controller: the tests run the Job that it would make of this.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: trainjob
spec:
  runtimeRef:
    kind: TrainingRuntime
    name: torch-rdzv
  trainer:
    numNodes: 2
    numProcPerNode: 1
    command: [torchrun, /example/train.py, /checkpoints/trainjob.pt]
