# A mu-semtech stack that holds a replica of the producer's.
name: deltasync-consumer

services:
  consumer:
    build: .
    image: deltasync:0.1.0
    command: [consumer]
    environment:
      DELTASYNC_FROM: http://producer
      # Replay goes through the authorization layer, so that caches hear of it. docs/mu-semtech.md has the faster way.
      DELTASYNC_STORE: http://database:8890/sparql
      DELTASYNC_HISTORY_STORE: http://triplestore:8890/sparql
      DELTASYNC_FILES: /share
      DELTASYNC_TOKEN: ${DELTASYNC_TOKEN:?run make env first}
      DELTASYNC_ADMIN_TOKEN: ${CONSUMER_ADMIN_TOKEN:?run make env first}
    volumes:
      - deltasync:/data
      - share:/share
    ports: ["127.0.0.1:8092:80"]
    networks: [default, shared]
    depends_on:
      database: {condition: service_healthy}
    stop_grace_period: 15s
    restart: unless-stopped

  delta-notifier:
    extends: {file: compose/stack.yml, service: delta-notifier}
    volumes:
      - ./compose/consumer-delta:/config

  triplestore:
    extends: {file: compose/stack.yml, service: triplestore}

  database:
    extends: {file: compose/stack.yml, service: database}
    ports: ["127.0.0.1:8892:8890"]
    depends_on:
      triplestore: {condition: service_healthy}

  file:
    extends: {file: compose/stack.yml, service: file}
    ports: ["127.0.0.1:8082:80"]
    depends_on:
      database: {condition: service_healthy}

networks:
  shared:
    name: deltasync
    external: true

volumes:
  authorization:
  deltasync:
  share:
  triplestore:
