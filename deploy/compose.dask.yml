# A Dask cluster for jobs: `docker compose --profile dask up`, with PCASERVE_DASK_SCHEDULER=tcp://dask-scheduler:8786.
# Paths are relative to the repository root. Any client of a scheduler can run code on it, so no port is published.
x-dask: &dask
  image: pcaserve
  pull_policy: never # the service `pcaserve` builds it
  profiles: [dask]
  healthcheck:
    disable: true # the image's health check requires the HTTP server
  init: true
  restart: unless-stopped

services:
  dask-scheduler:
    <<: *dask
    command: [dask, scheduler, --no-dashboard]

  dask-worker:
    <<: *dask
    command: [dask, worker, "tcp://dask-scheduler:8786", --nthreads, "1", --memory-limit, 2GB, --no-dashboard]
    environment:
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_SESSION_TOKEN:
      AWS_DEFAULT_REGION:
      AWS_ENDPOINT_URL:
    volumes:
      - ${PCASERVE_DATA_DIR:-./data}:/data:ro # only the server writes destinations
    depends_on:
      - dask-scheduler
    deploy:
      replicas: ${PCASERVE_DASK_WORKERS:-2}
