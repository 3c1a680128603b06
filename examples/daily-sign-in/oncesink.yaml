# One sign-in per user, activity and day in Shanghai. Every answer has the day's first.
kafka:
  brokers: [localhost:9092]
  group: daily-sign-in
postgres:
  url: ${DATABASE_URL}
routes:
  - topic: sign-ins
    table: sign_ins
    key: [user_id, activity, day]
    unique_by: ledger
    time_zone: Asia/Shanghai
    columns:
      day: value.signed_at
    outcomes:
      topic: sign-in-answers
