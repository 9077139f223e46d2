# A broker, the daemon and the server. In this folder:
#
#   export STREAMSPEC_SERVE_TOKEN=$(openssl rand -hex 32)
#   docker compose up --build -d
#   docker compose exec -T kafka /opt/kafka/bin/kafka-console-producer.sh \
#       --bootstrap-server kafka:9092 --topic tickets < tickets.jsonl
#   echo "Authorization: Bearer $STREAMSPEC_SERVE_TOKEN" | curl localhost:8000/model -H @-
#
# Each line of tickets.jsonl is like {"text": "My card was charged twice"}.
name: streamspec

x-streamspec: &streamspec
  build: { context: ../.., dockerfile: examples/daemon/Dockerfile }
  restart: unless-stopped

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
    healthcheck: # also makes the topic, which the daemon never does
      test: >-
        /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092
        --create --if-not-exists --topic tickets --partitions 3
      interval: 20s

  learn:
    <<: *streamspec
    command: >-
      streamspec learn topics kafka://kafka:9092/tickets -k 20 --half-life 30d
      --state /data/state --export /data/export --group streamspec --listen 0.0.0.0:9400
    depends_on: { kafka: { condition: service_healthy } }
    volumes: ["state:/data/state", "export:/data/export"]
    ports: ["127.0.0.1:9400:9400"]
    stop_grace_period: 2m

  serve:
    <<: *streamspec
    command: streamspec serve /data/export --listen 0.0.0.0:8000 --allow-host serve
    environment:
      STREAMSPEC_SERVE_TOKEN: ${STREAMSPEC_SERVE_TOKEN:?the server needs a token}
    volumes: ["export:/data/export:ro"]
    ports: ["127.0.0.1:8000:8000"]

volumes:
  kafka:
  state:
  export:
