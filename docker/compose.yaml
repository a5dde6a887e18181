# Kafka, the job on a dedicated Flink cluster, Prometheus and Grafana. No service requires
# authentication, so every port is bound to loopback. See docs/deploy.md.
name: farpoint

x-flink: &flink
  image: farpoint:0.1.0
  pull_policy: never
  init: true
  restart: unless-stopped
  volumes:
    - state:/state
    - ./flink.yaml:/opt/flink/conf/config.yaml:ro
    - ./job.toml:/etc/farpoint/job.toml:ro

services:
  kafka:
    image: &kafka apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LISTENERS: INSIDE://:29092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:29092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1

  create-topic:
    image: *kafka
    restart: on-failure
    depends_on: [kafka]
    command: >-
      /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:29092
      --create --if-not-exists --topic readings --partitions 4

  # A JobManager that runs this one job, and resumes it whenever it starts.
  job:
    <<: *flink
    build:
      context: ..
      dockerfile: docker/Dockerfile
    pull_policy: build
    ports: ["127.0.0.1:8081:8081"]
    depends_on:
      create-topic:
        condition: service_completed_successfully
    command: >-
      standalone-job.sh start-foreground
      --job-classname org.apache.flink.client.python.PythonDriver
      -py /opt/flink/farpoint_job.py run /etc/farpoint/job.toml

  taskmanager:
    <<: *flink
    scale: 2
    depends_on: [job]
    command: taskmanager.sh start-foreground

  prometheus:
    image: prom/prometheus:latest
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus.yaml:/etc/prometheus/prometheus.yml:ro"]

  grafana:
    image: grafana/grafana:latest
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/farpoint/dashboard.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/farpoint.yaml:ro
      - ./grafana/dashboard.json:/etc/farpoint/dashboard.json:ro

volumes:
  kafka:
  state:
