# For clusters with the Prometheus Operator. Apply it beside the server.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - service-monitor.yaml
