# The relay with its two stores. This has not been run yet: no Docker engine was at hand.
#
# 1. Copy opco-relay.example.toml to opco-relay.toml and fill in your OPCOs. User 65532 must be able to read it.
# 2. Make the secrets, once, and back up .env: nothing stored opens without its key.
#      umask 077
#      echo "POSTGRES_PASSWORD=$(openssl rand -hex 24)" >> .env
#      echo "OPCO_RELAY_ENCRYPTION_KEYS=$(openssl rand -base64 32)" >> .env
#      echo "OPCO_RELAY_CALLER_TOKENS=$(openssl rand -hex 24)" >> .env
#      echo "OPCO_RELAY_ADMIN_TOKEN=$(openssl rand -hex 24)" >> .env
# 3. docker compose up --build
name: opco-relay

services:
  relay:
    build: .
    environment:
      OPCO_RELAY_DATABASE_URL: postgres://relay:${POSTGRES_PASSWORD:?see the top of compose.yaml}@postgres/relay
      OPCO_RELAY_REDIS_URL: redis://redis
      OPCO_RELAY_ENCRYPTION_KEYS: ${OPCO_RELAY_ENCRYPTION_KEYS:?see the top of compose.yaml}
      OPCO_RELAY_CALLER_TOKENS: ${OPCO_RELAY_CALLER_TOKENS:?see the top of compose.yaml}
      OPCO_RELAY_ADMIN_TOKEN: ${OPCO_RELAY_ADMIN_TOKEN:?see the top of compose.yaml}
      OPCO_RELAY_GRPC_LISTEN: 0.0.0.0:50051
      OPCO_RELAY_HTTP_LISTEN: 0.0.0.0:8080
      OPCO_RELAY_ADMIN_LISTEN: 0.0.0.0:9090
    configs:
      - source: relay
        target: /etc/opco-relay.toml
    # Set up TLS before you publish these beyond this machine.
    ports:
      - 127.0.0.1:50051:50051
      - 127.0.0.1:8080:8080
      - 127.0.0.1:9090:9090
    read_only: true
    restart: unless-stopped
    # Longer than shutdown_grace, so that no call to an OPCO is cut off.
    stop_grace_period: 45s
    depends_on:
      postgres:
        condition: service_healthy
      redis:
        condition: service_healthy

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: relay
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see the top of compose.yaml}
    volumes:
      - postgres:/var/lib/postgresql/data
    restart: unless-stopped
    healthcheck:
      # Over TCP, because the server that sets up a new volume answers on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=relay]
      interval: 2s
      retries: 30

  # It needs no disk: the relay rebuilds it from PostgreSQL.
  redis:
    image: redis:7
    command: [redis-server, --save, ""]
    restart: unless-stopped
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30

configs:
  relay:
    file: opco-relay.toml

volumes:
  postgres:
