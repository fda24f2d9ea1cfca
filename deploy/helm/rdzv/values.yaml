image:
  repository: rdzv # Where you have pushed the image of deploy/Dockerfile.
  tag: "" # By default the chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The server's flags, as their variables (docs/server.md). For example RDZV_LEASE_TTL: 30s.
settings: {}

token:
  # A Secret with the key `token`. Without one, a random token is made once and then kept.
  existingSecret: ""

tls:
  enabled: false
  # A Secret with tls.crt, tls.key and ca.crt, as cert-manager makes, for the Service's names.
  # Without one, an authority and a certificate for ten years are made once and then kept.
  existingSecret: ""
clusterDomain: cluster.local

# For one server. The claim outlives `helm uninstall`.
persistence:
  size: 10Gi
  storageClass: "" # By default the cluster's. It must be block storage: SQLite is not safe on NFS.
  existingClaim: ""

# For several servers, which share a journal on your etcd cluster and need no volume.
etcd:
  endpoints: [] # For example [etcd-0.etcd:2379, etcd-1.etcd:2379, etcd-2.etcd:2379].
  prefix: "" # By default SERVICE.NAMESPACE, so that no two releases share a journal.
  tlsSecret: "" # A Secret with ca.crt, tls.crt and tls.key.
  user: ""
  passwordSecret: "" # A Secret with the key `password`.
replicas: null # By default 1, or 3 with etcd.

networkPolicy:
  enabled: true
  # Who may reach the gRPC port, beside pods with the label rdzv-client: "true".
  # Pods with hostNetwork need their nodes here: [{ipBlock: {cidr: 10.0.0.0/16}}].
  extraClients: []
  monitoringNamespace: monitoring # May reach the HTTP port.

monitoring:
  serviceMonitor: false # These two need the Prometheus Operator.
  alerts: false
  labels: {} # By which your Prometheus selects them, such as release: kube-prometheus-stack.
  dashboard: false # A ConfigMap for Grafana's sidecar.
  dashboardLabels:
    grafana_dashboard: "1"

resources:
  requests:
    cpu: "1"
    memory: 512Mi
  limits: # None on the CPU: a throttled server delays every job.
    memory: 4Gi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile:
    type: RuntimeDefault
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {} # By default, several servers prefer different nodes.
