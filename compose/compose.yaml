# One hub. See docs/operate/hub.md.
name: squadbus

x-configured: &configured
  configure: { condition: service_completed_successfully }

services:
  configure:
    extends: { file: services.yaml, service: configure }
    command: >-
      hub configure /servers --node nats:4733 --redis redis:6379
      --advertise ${SQUADBUS_HOST:-127.0.0.1}:4733
      --squad ${SQUADBUS_SQUAD:-acme} --member ${SQUADBUS_MEMBER:-operator}
    volumes: [home:/data, nats:/servers/nats-1, redis:/servers/redis]

  nats:
    extends: { file: services.yaml, service: node }
    depends_on: *configured
    volumes: [{ type: volume, source: nats, target: /srv, volume: { nocopy: true } }]
    ports: ["${SQUADBUS_BIND:-127.0.0.1}:4733:4733"]

  redis:
    extends: { file: services.yaml, service: redis }
    depends_on: *configured
    volumes: [{ type: volume, source: redis, target: /srv, volume: { nocopy: true } }]

  hub:
    extends: { file: services.yaml, service: hub }
    depends_on: *configured
    volumes: [home:/data]

volumes:
  home:
  nats:
  redis:
