# The newest state of each order, whatever order the records come in. A cancelled order is deleted.
kafka:
  brokers: [localhost:9092]
  group: order-mirror
postgres:
  url: ${DATABASE_URL}
routes:
  - topic: order-states
    table: orders
    keep: last
    version: [revision]
    delete_when: has(value.status) && value.status == 'cancelled'
    outcomes:
      topic: order-answers
