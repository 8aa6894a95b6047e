# Stepwatch on PostgreSQL. It has no default secrets; docs/deployment.md shows how to make a .env file.
name: stepwatch

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: stepwatch
      POSTGRES_DB: stepwatch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env, as docs/deployment.md shows}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP: while the image sets itself up, a passing server answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=stepwatch]
      interval: 5s
      timeout: 5s
      retries: 20

  server:
    build: .
    restart: unless-stopped
    depends_on:
      postgres:
        condition: service_healthy
    environment:
      STEPWATCH_DB: postgresql://stepwatch@postgres/stepwatch
      # Apart from the URL, where it would need escaping.
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env, as docs/deployment.md shows}
      STEPWATCH_TOKEN: ${STEPWATCH_TOKEN:?set it in .env, as docs/deployment.md shows}
      STEPWATCH_PUBLIC_URL: ${STEPWATCH_PUBLIC_URL:-}
      STEPWATCH_SLACK_WEBHOOK: ${STEPWATCH_SLACK_WEBHOOK:-}
      STEPWATCH_HEARTBEAT_URL: ${STEPWATCH_HEARTBEAT_URL:-}
      STEPWATCH_RETENTION_DAYS: ${STEPWATCH_RETENTION_DAYS:-}
    ports:
      - ${STEPWATCH_PUBLISH:-8750}:8750
    volumes:
      - data:/data
    # The health check, on /readyz, is the image's.
    stop_grace_period: 30s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  # A reference trainer on a GPU: docker compose --profile gpu up
  trainer:
    profiles: [gpu]
    build:
      context: .
      args:
        EXTRAS: train
    command: [train, "${STEPWATCH_SCENARIO:-grpo-healthy}", --device, cuda]
    depends_on:
      server:
        condition: service_healthy
    environment:
      STEPWATCH_URL: http://server:8750
      STEPWATCH_TOKEN: ${STEPWATCH_TOKEN:?set it in .env, as docs/deployment.md shows}
    volumes:
      - spool:/data
    healthcheck:
      disable: true
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }

volumes:
  postgres:
  data:
  spool:
