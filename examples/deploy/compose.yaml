# An agent, the bridge and Redis. See docs/operations.md.
name: ptc-bridge

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  # Put your own agent here. It gets a token of its own: no API key, no operator's token, no way to Redis.
  agent:
    <<: *confined
    build: ../.. # The bridge's image happens to have the SDK.
    entrypoint: [python, /agent.py]
    healthcheck:
      disable: true
    environment:
      ANTHROPIC_BASE_URL: http://bridge:8642
      ANTHROPIC_API_KEY: ${AGENT_TOKEN:?}
    volumes:
      - ./agent.py:/agent.py:ro
    depends_on:
      bridge:
        condition: service_healthy

  bridge:
    <<: *confined
    build:
      context: ../..
      target: plain # `node` for servers that start with npx or uvx.
    restart: unless-stopped
    stop_grace_period: 35s # Longer than drain_seconds.
    mem_limit: 2g
    environment:
      ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:?}
      AGENT_TOKEN: ${AGENT_TOKEN:?}
      OPERATOR_TOKEN: ${OPERATOR_TOKEN:?}
      SCRAPE_TOKEN: ${SCRAPE_TOKEN:?}
      REDIS_PASSWORD: ${REDIS_PASSWORD:?}
    ports:
      - 127.0.0.1:8642:8642
    volumes:
      - ./bridge.toml:/etc/ptc-bridge/bridge.toml:ro
      - state:/data
    networks: [default, store]
    depends_on:
      redis:
        condition: service_healthy

  redis:
    <<: *confined
    image: redis:8-alpine
    user: redis
    restart: unless-stopped
    command:
      [redis-server, --requirepass, "${REDIS_PASSWORD:?}", --appendonly, "yes", --maxmemory-policy, noeviction]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 2s
      start_period: 30s
    volumes:
      - redis:/data
    networks: [store]

networks:
  store:
    internal: true

volumes:
  state:
  redis:
