# Three controllers and three brokers behind HAProxy: see docs/deploy.md.
#
#     docker compose -f deploy/compose.yaml up --detach --wait
#
# Nodes find each other by container name. A service's name would not do: it is an alias, which
# `docker network connect` does not bring back.
name: gimbal

x-service: &service
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-node: &node
  <<: *service
  image: gimbal:local
  # `secrets` builds it for all.
  pull_policy: never
  networks: [cluster]
  stop_grace_period: 30s

x-security: &security
  GIMBAL_ACCESS_KEYS: /etc/gimbal/keys.toml
  GIMBAL_CLUSTER_SECRET_FILE: /etc/gimbal/cluster.secret
  GIMBAL_ENCRYPT_PEERS: "true"

x-controller: &controller
  <<: *node
  depends_on:
    secrets: {condition: service_completed_successfully}
  environment:
    <<: *security
    GIMBAL_LISTEN: 0.0.0.0:9000
    GIMBAL_PEERS: 1=${COMPOSE_PROJECT_NAME}-c1:9000,2=${COMPOSE_PROJECT_NAME}-c2:9000,3=${COMPOSE_PROJECT_NAME}-c3:9000

x-broker: &broker
  <<: *node
  # So brokers also stop first, while a master can still hand over.
  depends_on: [c1, c2, c3]
  environment:
    <<: *security
    # For `docker exec gimbal-b1 gimbal ...`.
    GIMBAL_ACCESS_KEY: admin
    GIMBAL_SECRET_FILE: /etc/gimbal/admin.secret
    GIMBAL_CONTROLLERS: ${COMPOSE_PROJECT_NAME}-c1:9000,${COMPOSE_PROJECT_NAME}-c2:9000,${COMPOSE_PROJECT_NAME}-c3:9000
    GIMBAL_PEER_LISTEN: 0.0.0.0:8082
    GIMBAL_ECHO_ACCESS_POINT: "true"
    GIMBAL_AUTO_CREATE_TOPICS: "true"

services:
  secrets:
    <<: *service
    image: gimbal:local
    pull_policy: never
    container_name: ${COMPOSE_PROJECT_NAME}-secrets
    restart: "no"
    network_mode: none
    healthcheck: {disable: true}
    entrypoint: [sh, /make-secrets.sh]
    volumes: ["secrets:/etc/gimbal", "./make-secrets.sh:/make-secrets.sh:ro,z"]
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args: [RUST_IMAGE, BASE_IMAGE]

  c1:
    <<: *controller
    container_name: ${COMPOSE_PROJECT_NAME}-c1
    command: controller --id 1
    volumes: ["c1:/var/lib/gimbal", "secrets:/etc/gimbal:ro"]

  c2:
    <<: *controller
    container_name: ${COMPOSE_PROJECT_NAME}-c2
    command: controller --id 2
    volumes: ["c2:/var/lib/gimbal", "secrets:/etc/gimbal:ro"]

  c3:
    <<: *controller
    container_name: ${COMPOSE_PROJECT_NAME}-c3
    command: controller --id 3
    volumes: ["c3:/var/lib/gimbal", "secrets:/etc/gimbal:ro"]

  b1:
    <<: *broker
    container_name: ${COMPOSE_PROJECT_NAME}-b1
    command: >
      broker --id b1
      --advertise ${COMPOSE_PROJECT_NAME}-b1:8081 --peer-advertise ${COMPOSE_PROJECT_NAME}-b1:8082
    volumes: ["b1:/var/lib/gimbal", "secrets:/etc/gimbal:ro"]

  b2:
    <<: *broker
    container_name: ${COMPOSE_PROJECT_NAME}-b2
    command: >
      broker --id b2
      --advertise ${COMPOSE_PROJECT_NAME}-b2:8081 --peer-advertise ${COMPOSE_PROJECT_NAME}-b2:8082
    volumes: ["b2:/var/lib/gimbal", "secrets:/etc/gimbal:ro"]

  b3:
    <<: *broker
    container_name: ${COMPOSE_PROJECT_NAME}-b3
    command: >
      broker --id b3
      --advertise ${COMPOSE_PROJECT_NAME}-b3:8081 --peer-advertise ${COMPOSE_PROJECT_NAME}-b3:8082
    volumes: ["b3:/var/lib/gimbal", "secrets:/etc/gimbal:ro"]

  proxy:
    <<: *service
    container_name: ${COMPOSE_PROJECT_NAME}-proxy
    image: ${HAPROXY_IMAGE:-haproxy:2.6}
    depends_on: [b1, b2, b3]
    environment:
      PROJECT: ${COMPOSE_PROJECT_NAME}
      CLASSIC_IP: ${CLASSIC_IP:-127.0.0.1}
      CLASSIC_PORT: ${CLASSIC_PORT:-9876}
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro,z"]
    ports:
      - 127.0.0.1:${CLIENT_PORT:-8081}:8081
      - 127.0.0.1:${CONSOLE_PORT:-8080}:8080
      - ${CLASSIC_IP:-127.0.0.1}:${CLASSIC_PORT:-9876}:9877
    networks:
      cluster:
      default:
        aliases: [gimbal]
    # The image's own signal waits for clients to hang up, which they never do.
    stop_signal: SIGTERM

networks:
  # Applications join `default`, and reach only the proxy.
  cluster:
    internal: true

volumes:
  secrets:
  c1:
  c2:
  c3:
  b1:
  b2:
  b3:
