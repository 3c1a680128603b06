# Answers each request to register a device. "duplicate" means "already
# registered", and differs: ["owner"] that someone else has it.
kafka:
  brokers: [localhost:9092]
  group: device-registration
postgres:
  url: ${DATABASE_URL}
routes:
  - topic: device-requests
    table: devices
    key: [serial]
    outcomes:
      topic: device-answers
      headers: [request-id]
