# Empty, so that no cluster runs on a published token. The pod waits until you fill it in:
#   kubectl patch secret rdzv-token -p "{\"stringData\":{\"token\":\"$(openssl rand -hex 32)\"}}"
# Applying this file again leaves that token alone.
apiVersion: v1
kind: Secret
metadata:
  name: rdzv-token
  labels:
    app.kubernetes.io/name: rdzv
type: Opaque
