# In this folder: docker compose up --detach. See docs/docker.md.
name: watchbill

x-image: &image
  image: ${WATCHBILL_IMAGE:-watchbill}
  pull_policy: never
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-member: &member
  <<: *image
  restart: unless-stopped
  depends_on:
    certificates: {condition: service_completed_successfully}
  command: [sh, -c, "exec watchbill-etcd $$HOSTNAME etcd1 etcd2 etcd3"]
  environment:
    ETCDCTL_ENDPOINTS: https://localhost:2379
    ETCDCTL_CACERT: /tls/member/ca.crt
    ETCDCTL_CERT: /tls/member/tls.crt
    ETCDCTL_KEY: /tls/member/tls.key
  healthcheck:
    test: [CMD, etcdctl, endpoint, health]
    interval: 5s
    timeout: 10s
    start_period: 60s

# A replica advertises its host name.
x-replica: &replica
  <<: *image
  restart: unless-stopped
  depends_on:
    etcd1: {condition: service_healthy}
    etcd2: {condition: service_healthy}
    etcd3: {condition: service_healthy}
  command: [watchbill, serve, --listen, "0.0.0.0:7400", --config, /etc/watchbill/replica.toml]
  tmpfs: ["/var/lib/watchbill:uid=10001"]
  volumes:
    - ./compose/config:/etc/watchbill:ro
    - client-tls:/tls/client:ro

services:
  certificates:
    <<: *image
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args: [GO_IMAGE, ETCD_IMAGE, PYTHON_IMAGE, EXTRAS]
    command: [watchbill-etcd-tls, files, etcd1, etcd2, etcd3]
    network_mode: none
    healthcheck: {disable: true}
    volumes: ["member-tls:/tls/member", "client-tls:/tls/client"]

  etcd1:
    <<: *member
    hostname: etcd1
    volumes: ["etcd1:/var/lib/etcd", "member-tls:/tls/member:ro"]
  etcd2:
    <<: *member
    hostname: etcd2
    volumes: ["etcd2:/var/lib/etcd", "member-tls:/tls/member:ro"]
  etcd3:
    <<: *member
    hostname: etcd3
    volumes: ["etcd3:/var/lib/etcd", "member-tls:/tls/member:ro"]

  replica1:
    <<: *replica
    hostname: replica1
    ports: ["127.0.0.1:7401:7400"]
  replica2:
    <<: *replica
    hostname: replica2
    ports: ["127.0.0.1:7402:7400"]

  # The workers' host. Its own `serve` starts them, and is restarted in place so that they outlive it.
  workers:
    <<: *replica
    hostname: workers
    read_only: false
    command:
      - sh
      - -c
      - |
        trap 'kill $$!; wait; exit' TERM
        while true; do
          watchbill serve --listen 0.0.0.0:7400 --config /etc/watchbill/workers.toml &
          wait $$!
          sleep 1
        done
    tmpfs: []
    volumes:
      - ./compose/config:/etc/watchbill:ro
      - ./compose/app:/app:ro
      - client-tls:/tls/client:ro
      - workers:/var/lib/watchbill

  app:
    <<: *image
    depends_on:
      replica1: {condition: service_healthy}
      replica2: {condition: service_healthy}
      workers: {condition: service_healthy}
    command: [watchbill, up, /app/app.toml]
    healthcheck: {disable: true}
    volumes: ["./compose/app:/app:ro", "workers:/var/lib/watchbill:ro"]

volumes:
  etcd1:
  etcd2:
  etcd3:
  member-tls:
  client-tls:
  workers:
