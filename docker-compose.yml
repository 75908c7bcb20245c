# Three brokers on three etcd members. "docker compose up" builds the image and
# opens the brokers on localhost:8470, 8471 and 8472.

x-etcd: &etcd
  image: ${ETCD_IMAGE:-gcr.io/etcd-development/etcd:v3.7.4}
  restart: unless-stopped

x-etcd-environment: &etcd-environment
  ETCD_DATA_DIR: /data
  ETCD_LISTEN_CLIENT_URLS: http://0.0.0.0:2379
  ETCD_LISTEN_PEER_URLS: http://0.0.0.0:2380
  ETCD_INITIAL_CLUSTER: etcd1=http://etcd1:2380,etcd2=http://etcd2:2380,etcd3=http://etcd3:2380
  # Without compaction, etcd's history grows until it refuses writes.
  ETCD_AUTO_COMPACTION_MODE: periodic
  ETCD_AUTO_COMPACTION_RETENTION: 5m
  ETCD_LOG_LEVEL: warn

x-broker: &broker
  build:
    context: .
    args:
      BUILDER_IMAGE: ${BUILDER_IMAGE:-golang:1.26}
  depends_on: [etcd1, etcd2, etcd3]
  restart: unless-stopped

x-broker-environment: &broker-environment
  MILLRACE_ETCD: http://etcd1:2379,http://etcd2:2379,http://etcd3:2379
  # The ports are published on loopback only.
  MILLRACE_NO_AUTH: "true"

services:
  etcd1:
    <<: *etcd
    environment:
      <<: *etcd-environment
      ETCD_NAME: etcd1
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd1:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://etcd1:2380
    volumes: ["etcd1:/data"]

  etcd2:
    <<: *etcd
    environment:
      <<: *etcd-environment
      ETCD_NAME: etcd2
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd2:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://etcd2:2380
    volumes: ["etcd2:/data"]

  etcd3:
    <<: *etcd
    environment:
      <<: *etcd-environment
      ETCD_NAME: etcd3
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd3:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://etcd3:2380
    volumes: ["etcd3:/data"]

  broker1:
    <<: *broker
    environment:
      <<: *broker-environment
      MILLRACE_ID: "1"
      MILLRACE_ADVERTISE: http://broker1:8470
    ports: ["127.0.0.1:${BROKER1_PORT:-8470}:8470"]
    volumes: ["broker1:/data"]

  broker2:
    <<: *broker
    environment:
      <<: *broker-environment
      MILLRACE_ID: "2"
      MILLRACE_ADVERTISE: http://broker2:8470
    ports: ["127.0.0.1:${BROKER2_PORT:-8471}:8470"]
    volumes: ["broker2:/data"]

  broker3:
    <<: *broker
    environment:
      <<: *broker-environment
      MILLRACE_ID: "3"
      MILLRACE_ADVERTISE: http://broker3:8470
    ports: ["127.0.0.1:${BROKER3_PORT:-8472}:8470"]
    volumes: ["broker3:/data"]

volumes:
  etcd1:
  etcd2:
  etcd3:
  broker1:
  broker2:
  broker3:
