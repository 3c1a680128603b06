kafka:
  brokers: [kafka:19092]
  group: orders-sink
redis:
  url: redis://redis:6379/0
postgres:
  url: ${DATABASE_URL}
http:
  listen: 0.0.0.0:9464
routes:
  - topic: orders
    table: public.orders
    key: [order_id]
