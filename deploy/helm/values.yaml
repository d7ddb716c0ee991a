# The cluster's name in reports. With server.enabled=false, the token determines it instead.
cluster: default

image:
  # Required: the repository to which you pushed the image built from deploy/Dockerfile.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  pullSecrets: []

# An existing Secret with the keys collector-token and, for a server, admin-token.
# Without it both are generated. Set it if the chart is rendered without cluster access, as by Argo CD.
existingSecret: ""

server:
  # false installs only the collectors, for a server elsewhere.
  enabled: true
  # An existing Secret whose key uri is a postgres:// URL. Without it the data is in SQLite, on the `storage` volume.
  postgresSecret: ""
  # More than one needs PostgreSQL.
  replicas: 1
  # The URL at which users reach the server. By default the Ingress's host, if there is one.
  publicUrl: ""
  # Signing in through OpenID Connect. It needs the public URL.
  oidc:
    issuer: ""
    clientId: ""
    # An existing Secret with the key client-secret.
    secret: ""
    groupsClaim: groups
    # Maps groups to roles, such as finops=admin, engineers=viewer or "search=viewer:owner = search".
    roles: []
  # Notifications of findings.
  webhook:
    # An existing Secret with the key urls (separated by spaces) and, to sign messages, the key secret.
    secret: ""
    # The lowest severity that is sent: low, medium or high.
    severity: medium
  # Retention in days: of raw samples, and of all usage including rollups and the audit trail.
  # An empty keepUsageDays keeps usage forever, and an empty keepHistoryDays cost history.
  keepSamplesDays: 14
  keepUsageDays: ""
  keepHistoryDays: ""
  # Memory for cost history that has been read from the database. Empty is 160. Raise the request with it.
  historyMemoryMegabytes: ""
  storage:
    size: 20Gi
    className: ""
  ingress:
    enabled: false
    host: ""
    className: ""
    # Without it, set publicUrl to the URL at which users reach the Ingress.
    tlsSecret: ""
    # Allow large request bodies here: other clusters' collectors send up to 32 MiB, and a cloud bill can be far larger.
    annotations: {}
  resources:
    requests: {cpu: 100m, memory: 512Mi}
  nodeSelector: {}
  tolerations: []

# With server.enabled=false:
remote:
  url: ""
  # From `slicebook token create --cluster NAME` on that server. Not needed with existingSecret.
  token: ""
  # A ConfigMap whose ca.crt is trusted for that server, instead of the public certificate authorities.
  caConfigMap: ""

clusterCollector:
  # Scrape vLLM, SGLang, TGI and Triton pods. Network policies must let the collector reach them.
  inference: true
  # The spool of unsent batches. Without a volume, they are lost with the pod.
  storage:
    enabled: true
    size: 1Gi
    className: ""
  resources:
    requests: {cpu: 20m, memory: 128Mi}
  nodeSelector: {}
  tolerations: []

nodeCollector:
  enabled: true
  intervalSeconds: 15
  # Runs on nodes that have any one of these labels. An empty value matches any value.
  nodeLabels:
    nvidia.com/gpu.present: "true"
    nvidia.com/gpu.product: ""
    feature.node.kubernetes.io/pci-10de.present: "true"
    cloud.google.com/gke-accelerator: ""
    kubernetes.azure.com/accelerator: nvidia
    karpenter.k8s.aws/instance-gpu-manufacturer: nvidia
    eks.amazonaws.com/instance-gpu-manufacturer: nvidia
    k8s.amazonaws.com/accelerator: ""
  # Tolerates every taint, so that every GPU node is measured.
  tolerations:
    - operator: Exists
  # By default nvidia, if the cluster has that RuntimeClass.
  runtimeClassName: ""
  # The host directory with libnvidia-ml.so.1, if no NVIDIA runtime mounts it. Not needed on GKE, where it is known.
  # The pod is then privileged, since nothing else gives it access to the devices.
  driverFolder: ""
  privileged: false
  podResourcesFolder: /var/lib/kubelet/pod-resources
  spoolFolder: /var/lib/slicebook
  priorityClassName: ""
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}

# The only source of utilization for an A100 or A30 under MIG. By default the chart looks up its DaemonSet.
dcgmExporter:
  enabled: true
  namespace: ""
  # Its pods' labels, such as {app: nvidia-dcgm-exporter}.
  selector: {}
  port: 9400
