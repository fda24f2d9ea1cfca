# Three servers that share a journal on your etcd cluster. docs/kubernetes.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../server
  - disruption-budget.yaml
patches:
  - path: deployment.yaml
  - path: service.yaml
  - path: no-volume.yaml
configMapGenerator:
  - name: rdzv-state
    literals: # Set your etcd's endpoints here.
      - url=etcd://etcd-0.etcd:2379,etcd-1.etcd:2379,etcd-2.etcd:2379/rdzv
