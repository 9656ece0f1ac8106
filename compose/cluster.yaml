# Three NATS nodes, Redis, a hub and a standby. See docs/operate/cluster.md.
name: squadbus-cluster

x-configured: &configured
  configure: { condition: service_completed_successfully }

services:
  configure:
    extends: { file: services.yaml, service: configure }
    command: >-
      hub configure /servers --node nats-1:4733 --node nats-2:4733 --node nats-3:4733 --redis redis:6379 --standbys 1
      --advertise ${SQUADBUS_HOST:-127.0.0.1}:4733,${SQUADBUS_HOST:-127.0.0.1}:4734,${SQUADBUS_HOST:-127.0.0.1}:4735
      --squad ${SQUADBUS_SQUAD:-acme} --member ${SQUADBUS_MEMBER:-operator}
    volumes:
      - home:/data
      - nats-1:/servers/nats-1
      - nats-2:/servers/nats-2
      - nats-3:/servers/nats-3
      - redis:/servers/redis
      - standby-1:/servers/standby-1

  nats-1:
    extends: { file: services.yaml, service: node }
    depends_on: *configured
    volumes: [{ type: volume, source: nats-1, target: /srv, volume: { nocopy: true } }]
    ports: ["${SQUADBUS_BIND:-127.0.0.1}:4733:4733"]

  nats-2:
    extends: { file: services.yaml, service: node }
    depends_on: *configured
    volumes: [{ type: volume, source: nats-2, target: /srv, volume: { nocopy: true } }]
    ports: ["${SQUADBUS_BIND:-127.0.0.1}:4734:4733"]

  nats-3:
    extends: { file: services.yaml, service: node }
    depends_on: *configured
    volumes: [{ type: volume, source: nats-3, target: /srv, volume: { nocopy: true } }]
    ports: ["${SQUADBUS_BIND:-127.0.0.1}:4735:4733"]

  redis:
    extends: { file: services.yaml, service: redis }
    depends_on: *configured
    volumes: [{ type: volume, source: redis, target: /srv, volume: { nocopy: true } }]

  hub:
    extends: { file: services.yaml, service: hub }
    depends_on: *configured
    volumes: [home:/data]

  standby:
    extends: { file: services.yaml, service: hub }
    depends_on: *configured
    volumes: [standby-1:/data]

volumes:
  home:
  nats-1:
  nats-2:
  nats-3:
  redis:
  standby-1:
