# There is no published image. Build one with deploy/Dockerfile and push it to your own registry.
image:
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Members beyond the number of partitions stand by. Not used when keda.enabled is set.
replicas: 2

# oncesink's configuration file (docs/configuration.md). It goes into a ConfigMap,
# so refer to secrets as ${NAME} or ${file:PATH}. The chart sets http.listen.
config:
  kafka: {}
  postgres:
    # The server's certificate is verified. For a private authority, mount it with secrets.files
    # and end the URL with ?sslrootcert=/etc/oncesink/secrets/NAME/ca.crt; ?sslmode=disable opts out.
    url: ${DATABASE_URL}
  routes: []

secrets:
  # Secrets of yours, whose keys become environment variables.
  existing: []
  # Variables for a Secret that the chart makes. Helm keeps them in its release history.
  values: {}
  # Secrets of yours to mount, such as certificates: each at /etc/oncesink/secrets/NAME/.
  files: []

# Further variables, volumes and mounts, as in a pod's spec.
env: []
volumes: []
volumeMounts: []

# For /metrics, /healthz and /readyz.
port: 9464

# These suit the default postgres.writers and batch.max_bytes.
resources:
  requests: {cpu: 500m, memory: 256Mi}
  limits: {memory: 512Mi}

# Finishing the batches in hand and leaving the group take up to 30 seconds.
terminationGracePeriodSeconds: 45

livenessProbe: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
readinessProbe: {periodSeconds: 5, timeoutSeconds: 3, failureThreshold: 2}

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

serviceAccountName: ""
priorityClassName: ""
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

# Scales on the group's lag, as Kafka reports it. Needs KEDA.
keda:
  enabled: false
  minReplicas: 1
  maxReplicas: 4
  # The lag, in records, that one member is expected to deal with.
  lagThreshold: 500000
  # The name of a TriggerAuthentication, for brokers with SASL or TLS.
  authenticationRef: ""
  # Adds to or replaces the Kafka trigger's metadata. KEDA does not expand ${NAME},
  # so give bootstrapServers and consumerGroup here if config has references in them.
  metadata: {}
