# Namespaces whose pods take permits. The operator gives each a Secret named bulkheads-redis, as soon as it exists.
# With the bundled Redis, that Secret reaches the namespace's own bulkheads only.
clientNamespaces: []
# More such namespaces, by their labels, as in {matchLabels: {bulkheads.dev/client: "true"}}. Empty selects none.
# Whoever may label a namespace can then give it access.
clientNamespaceSelector: {}
# Lets a client namespace use the bulkheads of others too, as in {reports: [shop]}. Bundled Redis only.
clientAccess: {}
# Namespaces whose Bulkheads the operator serves, and whose pods it may look up. Empty means all.
watchNamespaces: []

crds:
  # Install and upgrade the CRDs. Turn it off in all but one release of a cluster.
  enabled: true
  # Keep the CRDs on uninstall. Deleting them deletes every Bulkhead and override.
  keep: true

secrets:
  # Have the operator make the Secrets that hold Redis credentials. Turn it off if another tool delivers them.
  create: true
  # Confine what the operator may write with a ValidatingAdmissionPolicy, which needs Kubernetes 1.30.
  # Without it, the operator could get any service account's token.
  admissionPolicy: true
  # Render those Secrets from redis.password instead, for that other tool: see docs/gitops.md.
  print: false

# No image is published: build the repository's Dockerfile.
image:
  repository: bulkheads
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
# For the operator's pods and Redis's, as in [{name: registry}].
imagePullSecrets: []

# All replicas are active. With more than one, a PodDisruptionBudget lets a drain take one at a time.
replicaCount: 2
# debug, info, warning or error.
logLevel: info
# text or json.
logFormat: text
# Where the probes and metrics are served, on port 8080. An IPv6 cluster needs "[::]".
listenHost: 0.0.0.0

# These apply to the operator's pods, as the Kubernetes fields of the same names.
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 512Mi}
nodeSelector: {}
tolerations: []
# Empty prefers a different node for each replica.
affinity: {}
topologySpreadConstraints: []
priorityClassName: ""
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
extraEnv: []
# For files that the Redis URL names, such as a certificate authority.
extraVolumes: []
extraVolumeMounts: []

serviceAccount:
  create: true
  # Empty means the release's full name. Required if create is false.
  name: ""
  annotations: {}
rbac:
  # Render the operator's roles, and the viewer and editor roles for people.
  create: true

# Replace the chart's name, or the whole prefix, in the names of objects.
nameOverride: ""
fullnameOverride: ""

externalRedis:
  # A Secret in the release's namespace that holds a Redis URL. Naming one turns the bundled Redis off.
  existingSecret: ""
  # The key of the operator's URL.
  key: BULKHEADS_REDIS_URL
  # A client namespace gets a copy of the key that has its own name, or else of this one.
  # Empty means that each must have its own.
  clientKey: ""

# The bundled Redis, which keeps nothing on disk.
redis:
  # The administrator's password, of 16 characters or more. Empty has the operator generate one.
  # A change rotates all passwords, and the old ones work until they are retired.
  password: ""
  image:
    repository: docker.io/library/redis
    tag: "8.8"
    pullPolicy: IfNotPresent
  # 1, or 3 for a primary and two replicas under Sentinel, which outlast the drain or loss of a node.
  # It can be changed under running clients.
  replicas: 1
  tls:
    # A Secret in the release's namespace with tls.crt, tls.key and ca.crt. Naming one makes Redis and Sentinel
    # serve TLS only. docs/bundled-redis.md lists the names that the certificate needs.
    existingSecret: ""
  # Redis refuses writes, other than those of the pools, above this share of its container's memory limit.
  # The rest is for connections, and for the second copy of the data that a replica has while it catches up.
  maxMemoryPercent: 40
  # More settings of redis.conf, as in {maxclients: 20000}. One that the chart depends on stops the install.
  extraConfig: {}
  networkPolicy:
    # Admit only the operator and the client namespaces.
    enabled: true
    # More peers to admit, as in a NetworkPolicy's `from`.
    extraFrom: []
  # With three replicas, each client process keeps a connection to each Sentinel.
  sentinelResources:
    requests: {cpu: 25m, memory: 32Mi}
    limits: {memory: 256Mi}
  # The container that ends endless scripts, and applies changes of Secrets to the running servers.
  caretakerResources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {memory: 64Mi}
  # These apply to Redis's pods, as the Kubernetes fields of the same names. Changing one restarts Redis.
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # Empty puts three replicas on different nodes, and prefers different zones.
  topologySpreadConstraints: []
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 999
    runAsGroup: 999
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}

metrics:
  serviceMonitor:
    # Have the Prometheus Operator scrape the operator.
    enabled: false
    interval: 30s
    # Labels by which your Prometheus selects ServiceMonitors.
    labels: {}
  prometheusRule:
    # Install the alerts of files/alerts.yaml.
    enabled: false
    # Labels by which your Prometheus selects rules.
    labels: {}
  dashboard:
    # Put files/dashboard.json in a ConfigMap.
    enabled: false
    # Labels by which Grafana's sidecar finds dashboards.
    labels: {grafana_dashboard: "1"}
