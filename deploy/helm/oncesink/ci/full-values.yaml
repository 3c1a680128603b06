image: {repository: registry.example.com/oncesink, tag: 1}
imagePullSecrets: [{name: registry}]
port: 9000
secrets:
  values:
    DATABASE_URL: postgres://oncesink:not-a-real-password@postgres/shop?sslmode=require
  files: [kafka-ca]
env: [{name: GOMEMLIMIT, value: 400MiB}]
volumes: [{name: schemas, configMap: {name: schemas}}]
volumeMounts: [{name: schemas, mountPath: /schemas}]
config:
  kafka:
    brokers: ["kafka-0:9092", "kafka-1:9092"]
    group: orders-sink
  redis: {url: "redis://redis:6379/0"}
  batch: {max_records: 1000000}
  http: {pprof: true}
  routes:
    - topic_pattern: orders\..*
      table: sales."Order"
      key: [order_id]
      columns:
        created_at: {from: value.ts, epoch: ms}
serviceAccountName: oncesink
podAnnotations: {example.com/team: data}
podLabels: {tier: data}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: dedicated, operator: Exists}]
serviceMonitor: {enabled: true, labels: {release: prometheus}}
keda:
  enabled: true
  lagThreshold: 2000000
  authenticationRef: kafka
  metadata: {allowIdleConsumers: false}
