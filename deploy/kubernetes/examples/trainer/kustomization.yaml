# What both example jobs train: a script that knows nothing of rdzv, and a volume to resume from.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - volume.yaml
configMapGenerator:
  - name: example-script
    files:
      - train.py
