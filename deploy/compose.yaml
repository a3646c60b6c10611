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
  # c1 builds it for all.
  pull_policy: never
  networks: [cluster]
  stop_grace_period: 30s

x-controller: &controller
  <<: *node
  environment:
    GIMBAL_LISTEN: 0.0.0.0:9000
    GIMBAL_PEERS: 1=${COMPOSE_PROJECT_NAME}-c1:9000,2=${COMPOSE_PROJECT_NAME}-c2:9000,3=${COMPOSE_PROJECT_NAME}-c3:9000

x-broker: &broker
  <<: *node
  # So brokers also stop first, while a master can still hand over.
  depends_on: [c1, c2, c3]
  environment:
    GIMBAL_CONTROLLERS: ${COMPOSE_PROJECT_NAME}-c1:9000,${COMPOSE_PROJECT_NAME}-c2:9000,${COMPOSE_PROJECT_NAME}-c3:9000
    GIMBAL_PEER_LISTEN: 0.0.0.0:8082
    GIMBAL_ECHO_ACCESS_POINT: "true"
    GIMBAL_AUTO_CREATE_TOPICS: "true"

services:
  c1:
    <<: *controller
    container_name: ${COMPOSE_PROJECT_NAME}-c1
    command: controller --id 1
    volumes: ["c1:/var/lib/gimbal"]
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args: [RUST_IMAGE, BASE_IMAGE]

  c2:
    <<: *controller
    container_name: ${COMPOSE_PROJECT_NAME}-c2
    command: controller --id 2
    volumes: ["c2:/var/lib/gimbal"]

  c3:
    <<: *controller
    container_name: ${COMPOSE_PROJECT_NAME}-c3
    command: controller --id 3
    volumes: ["c3:/var/lib/gimbal"]

  b1:
    <<: *broker
    container_name: ${COMPOSE_PROJECT_NAME}-b1
    command: >
      broker --id b1
      --advertise ${COMPOSE_PROJECT_NAME}-b1:8081 --peer-advertise ${COMPOSE_PROJECT_NAME}-b1:8082
    volumes: ["b1:/var/lib/gimbal"]

  b2:
    <<: *broker
    container_name: ${COMPOSE_PROJECT_NAME}-b2
    command: >
      broker --id b2
      --advertise ${COMPOSE_PROJECT_NAME}-b2:8081 --peer-advertise ${COMPOSE_PROJECT_NAME}-b2:8082
    volumes: ["b2:/var/lib/gimbal"]

  b3:
    <<: *broker
    container_name: ${COMPOSE_PROJECT_NAME}-b3
    command: >
      broker --id b3
      --advertise ${COMPOSE_PROJECT_NAME}-b3:8081 --peer-advertise ${COMPOSE_PROJECT_NAME}-b3:8082
    volumes: ["b3:/var/lib/gimbal"]

  proxy:
    <<: *service
    container_name: ${COMPOSE_PROJECT_NAME}-proxy
    image: ${HAPROXY_IMAGE:-haproxy:2.6}
    depends_on: [b1, b2, b3]
    environment:
      PROJECT: ${COMPOSE_PROJECT_NAME}
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro,z"]
    ports: ["127.0.0.1:${CLIENT_PORT:-8081}:8081"]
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
  c1:
  c2:
  c3:
  b1:
  b2:
  b3:
