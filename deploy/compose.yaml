# A shared Cotensor on one machine. docs/deployment.md says how to make the passwords, and how to add GPUs.
name: cotensor

x-cotensor: &cotensor
  build: &build {context: .., dockerfile: deploy/Dockerfile}
  init: true
  restart: unless-stopped
  stop_grace_period: 20s
  depends_on:
    prepare: {condition: service_completed_successfully}
    redis: {condition: service_started}

x-broker: &broker
  COTENSOR_BROKER_URL: redis://:${REDIS_PASSWORD:?}@redis:6379/0

services:
  postgres:
    image: postgres:15
    command: [postgres, -c, max_connections=300]
    restart: unless-stopped
    environment:
      POSTGRES_DB: cotensor
      POSTGRES_USER: admin
      POSTGRES_PASSWORD: ${ADMIN_PASSWORD:?}
    volumes: ["ledger:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=admin, --dbname=cotensor]
      interval: 2s
      retries: 30

  # It holds nothing that cannot be sent again.
  redis:
    image: redis:7
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?}"]
    restart: unless-stopped

  prepare:
    build: *build
    command: [ledger, init]
    environment:
      COTENSOR_DATABASE_URL: postgresql://admin:${ADMIN_PASSWORD:?}@postgres/cotensor
      COTENSOR_SERVER_PASSWORD: ${SERVER_PASSWORD:?}
      COTENSOR_WORKER_PASSWORD: ${WORKER_PASSWORD:?}
      COTENSOR_VERIFIER_PASSWORD: ${VERIFIER_PASSWORD:?}
    depends_on:
      postgres: {condition: service_healthy}

  server:
    <<: *cotensor
    command: [serve, --host, 0.0.0.0]
    environment:
      <<: *broker
      COTENSOR_DATABASE_URL: postgresql://cotensor_server:${SERVER_PASSWORD:?}@postgres/cotensor
      COTENSOR_LLM_MODEL: ${COTENSOR_LLM_MODEL:-}
      OPENAI_BASE_URL: ${OPENAI_BASE_URL:-}
      OPENAI_API_KEY: ${OPENAI_API_KEY:-}
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["trusted:/var/lib/cotensor/trusted:ro"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
      interval: 15s

  worker:
    <<: *cotensor
    command: [worker]
    environment:
      <<: *broker
      COTENSOR_DATABASE_URL: postgresql://cotensor_worker:${WORKER_PASSWORD:?}@postgres/cotensor

  verifier:
    <<: *cotensor
    command: [verifier]
    environment:
      <<: *broker
      COTENSOR_DATABASE_URL: postgresql://cotensor_verifier:${VERIFIER_PASSWORD:?}@postgres/cotensor
    volumes: ["verifier:/var/lib/cotensor", "trusted:/var/lib/cotensor/trusted"]

volumes:
  ledger:
  verifier: # the private key and the checkpoint
  trusted: # public keys only
