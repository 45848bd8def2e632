# Included by docker-compose.yml. With PCASERVE_METRICS_KEY and GRAFANA_ADMIN_PASSWORD set:
#   docker compose --profile monitoring up -d
# The containers validate these two variables, because Compose would require them even with the profile disabled.

services:
  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    environment:
      PCASERVE_METRICS_KEY: ${PCASERVE_METRICS_KEY:-}
    # Prometheus reads a key from a file, but not from a variable.
    entrypoint:
      - /bin/sh
      - -ec
      - |
        printf %s "$${PCASERVE_METRICS_KEY:?set it to a new key, such as from openssl rand -hex 24}" > /run/keys/pcaserve
        exec /bin/prometheus --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus \
          --web.external-url=http://127.0.0.1:9090 --web.user-assets=/runbooks
    tmpfs: ["/run/keys:mode=1777"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - ../docs/on-call.md:/runbooks/on-call.md:ro # the target of each rule's runbook_url
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  alertmanager:
    profiles: [monitoring]
    image: prom/alertmanager:v0.28.1
    restart: unless-stopped
    volumes:
      - ./alertmanager:/etc/alertmanager:ro
      - alertmanager:/alertmanager
    ports: ["127.0.0.1:9093:9093"]

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.1
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:-}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/pcaserve.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    # Without a password, Grafana would default to admin.
    entrypoint:
      - /bin/sh
      - -ec
      - |
        : "$${GF_SECURITY_ADMIN_PASSWORD:?set GRAFANA_ADMIN_PASSWORD}"
        exec /run.sh
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]

volumes:
  prometheus:
  alertmanager:
  grafana:
