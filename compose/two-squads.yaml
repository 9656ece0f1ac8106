# Two squads, acme and beta, ready to link. Their members are containers on this project's network. See docs/operate/links.md.
name: squadbus-two-squads

x-acme-configured: &acme-configured
  acme-configure: { condition: service_completed_successfully }
x-beta-configured: &beta-configured
  beta-configure: { condition: service_completed_successfully }

services:
  acme-configure:
    extends: { file: services.yaml, service: configure }
    command: hub configure /servers --node acme-nats:4733 --redis acme-redis:6379 --squad acme --member alice
    volumes: [acme:/data, acme-nats:/servers/nats-1, acme-redis:/servers/redis]

  acme-nats:
    extends: { file: services.yaml, service: node }
    depends_on: *acme-configured
    volumes: [{ type: volume, source: acme-nats, target: /srv, volume: { nocopy: true } }]

  acme-redis:
    extends: { file: services.yaml, service: redis }
    depends_on: *acme-configured
    volumes: [{ type: volume, source: acme-redis, target: /srv, volume: { nocopy: true } }]

  acme:
    extends: { file: services.yaml, service: hub }
    depends_on: *acme-configured
    volumes: [acme:/data]

  beta-configure:
    extends: { file: services.yaml, service: configure }
    command: hub configure /servers --node beta-nats:4733 --redis beta-redis:6379 --squad beta --member bob
    volumes: [beta:/data, beta-nats:/servers/nats-1, beta-redis:/servers/redis]

  beta-nats:
    extends: { file: services.yaml, service: node }
    depends_on: *beta-configured
    volumes: [{ type: volume, source: beta-nats, target: /srv, volume: { nocopy: true } }]

  beta-redis:
    extends: { file: services.yaml, service: redis }
    depends_on: *beta-configured
    volumes: [{ type: volume, source: beta-redis, target: /srv, volume: { nocopy: true } }]

  beta:
    extends: { file: services.yaml, service: hub }
    depends_on: *beta-configured
    volumes: [beta:/data]

volumes:
  acme:
  acme-nats:
  acme-redis:
  beta:
  beta-nats:
  beta-redis:
