# A stack for trying oncesink. Its password is no secret, so every port is on loopback.
#
#   docker compose up --build --detach --scale oncesink=3
#   docker compose run --rm produce
#   docker compose exec postgres psql -U oncesink -c 'TABLE orders'
#   docker compose --profile monitoring up --detach prometheus grafana   # http://127.0.0.1:3000
#   docker compose --profile monitoring down --volumes
name: oncesink

services:
  oncesink:
    build:
      context: .
      dockerfile: deploy/Dockerfile
    command: [run, -c, /etc/oncesink/oncesink.yaml]
    environment:
      # This Postgres has no TLS. Without sslmode, oncesink insists on a verified certificate.
      DATABASE_URL: postgres://oncesink:oncesink@postgres:5432/oncesink?sslmode=disable
    volumes:
      - ./deploy/compose/oncesink.yaml:/etc/oncesink/oncesink.yaml:ro
    ports:
      # Each member gets its own host port: docker compose port --index 1 oncesink 9464
      - 127.0.0.1::9464
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped
    stop_grace_period: 60s
    depends_on:
      topic: {condition: service_completed_successfully}
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}

  kafka:
    image: &kafka apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes:
      - kafka:/var/lib/kafka/data
    ports:
      - 127.0.0.1:9092:9092
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      timeout: 20s
      retries: 12

  topic:
    image: *kafka
    command: >-
      /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092
      --create --if-not-exists --topic orders --partitions 8
    depends_on:
      kafka: {condition: service_healthy}

  # Sends five records that hold three orders. Running it again adds no row.
  produce:
    image: *kafka
    profiles: [tools]
    command:
      - sh
      - -c
      - /opt/kafka/bin/kafka-console-producer.sh --bootstrap-server kafka:19092 --topic orders < /orders.jsonl
    volumes:
      - ./deploy/compose/orders.jsonl:/orders.jsonl:ro
    depends_on:
      topic: {condition: service_completed_successfully}

  redis:
    image: redis:8
    # Marks only make writes faster, so they need no disk and may be evicted.
    command: [redis-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, volatile-lru]
    ports:
      - 127.0.0.1:6379:6379
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30

  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: oncesink
      POSTGRES_PASSWORD: oncesink
    volumes:
      - postgres:/var/lib/postgresql
      - ./deploy/compose/orders.sql:/docker-entrypoint-initdb.d/orders.sql:ro
    ports:
      - 127.0.0.1:5432:5432
    healthcheck:
      # Over TCP, which stays closed until orders.sql has run.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, oncesink]
      interval: 2s
      retries: 30

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
    ports:
      - 127.0.0.1:9090:9090

  grafana:
    image: grafana/grafana:12.1.0
    profiles: [monitoring]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/oncesink.json
    volumes:
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/oncesink.yml:ro
      - ./deploy/grafana/provider.yml:/etc/grafana/provisioning/dashboards/oncesink.yml:ro
      - ./deploy/grafana/dashboard.json:/etc/grafana/dashboards/oncesink.json:ro
    ports:
      - 127.0.0.1:3000:3000
    depends_on: [prometheus]

volumes:
  kafka:
  postgres:
