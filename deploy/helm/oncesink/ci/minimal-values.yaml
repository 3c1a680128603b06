image: {repository: registry.example.com/oncesink, tag: example}
secrets:
  existing: [orders-database]
config:
  kafka:
    brokers: ["kafka:9092"]
    group: orders-sink
  routes:
    - {topic: orders, table: public.orders}
