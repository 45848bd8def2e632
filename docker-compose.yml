# pcaserve on PostgreSQL. There is no default password or key: docs/running.md says how to make them.
include:
  - deploy/compose.monitoring.yml # --profile monitoring
  - path: deploy/compose.dask.yml # --profile dask
    project_directory: .

services:
  pcaserve:
    build: .
    image: pcaserve
    command: [pcaserve, serve, --host, 0.0.0.0, --workers, "${PCASERVE_WORKERS:-1}"]
    environment:
      PCASERVE_DATABASE_URL: postgresql://pcaserve@postgres/pcaserve
      # Separate from the URL, so that it needs no escaping.
      PGPASSWORD: ${POSTGRES_PASSWORD:?Set it in .env, to the output of openssl rand -hex 24}
      PCASERVE_ADMIN_KEYS: ${PCASERVE_ADMIN_KEYS:?Set it in .env, to the output of openssl rand -hex 24}
      PCASERVE_CLIENT_KEYS: ${PCASERVE_CLIENT_KEYS:-},${PCASERVE_METRICS_KEY:-}
      PCASERVE_MAX_BODY_BYTES:
      PCASERVE_MAX_CELLS:
      PCASERVE_MAX_BYTES_IN_FLIGHT:
      PCASERVE_CACHE_BYTES:
      PCASERVE_WEBHOOK_URLS:
      PCASERVE_WEBHOOK_SECRET:
      PCASERVE_NOTIFICATION_URLS:
      PCASERVE_ALERTMANAGER_URL:
      PCASERVE_PROMETHEUS_URL:
      PCASERVE_PUBLIC_URL:
      PCASERVE_CORS_ORIGINS:
      PCASERVE_OBSERVATION_RETENTION_DAYS:
      PCASERVE_MAX_STORED_OBSERVATIONS:
      PCASERVE_MAX_SERIES:
      PCASERVE_DATA_ROOTS:
      PCASERVE_DASK_SCHEDULER:
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_SESSION_TOKEN:
      AWS_DEFAULT_REGION:
      AWS_ENDPOINT_URL:
    ports:
      - ${PCASERVE_PUBLISH:-127.0.0.1:8000}:8000
    volumes:
      - ${PCASERVE_DATA_DIR:-./data}:/data
    depends_on:
      postgres:
        condition: service_healthy
    init: true
    stop_grace_period: 60s
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: pcaserve
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in .env, to the output of openssl rand -hex 24}
    volumes:
      - registry:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, pcaserve]
      interval: 5s
      retries: 12
    restart: unless-stopped

volumes:
  registry:
