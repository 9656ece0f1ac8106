# What the three layouts are made of. Each server sees only its own volume, which `configure` has filled.
x-common: &common
  user: "10001:10001"
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-squadbus: &squadbus
  <<: *common
  build:
    context: ..
    dockerfile: compose/Dockerfile
  init: true

services:
  configure:
    <<: *squadbus
    network_mode: none
    environment:
      SQUADBUS_PASSPHRASE: ${SQUADBUS_PASSPHRASE:-}

  hub:
    <<: *squadbus
    command: [up]
    restart: unless-stopped

  node:
    <<: *squadbus
    entrypoint: [squadbus, hub, node]
    working_dir: /srv
    restart: unless-stopped

  redis:
    <<: *common
    image: redis:7.4-alpine
    entrypoint: [redis-server, redis.conf]
    command: []
    working_dir: /srv
    restart: unless-stopped
