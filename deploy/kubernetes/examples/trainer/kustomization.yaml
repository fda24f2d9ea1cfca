# What every example trains: a script, and a volume to resume from.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - volume.yaml
configMapGenerator:
  - name: example-script
    files:
      - train.py
    options:
      disableNameSuffixHash: true # kustomize would not rename it inside a custom resource.
