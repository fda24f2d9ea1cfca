# Headless: the name stands for every server's address, and clients find the active one themselves.
# That takes milliseconds, where moving a cluster IP would wait for probes and for kube-proxy.
apiVersion: v1
kind: Service
metadata:
  name: rdzv
spec:
  clusterIP: None
