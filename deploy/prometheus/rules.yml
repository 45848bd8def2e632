# runbook_url points at docs/on-call.md, which Prometheus serves from its --web.user-assets directory.
groups:
  # pcaserve has already applied each model's rules, so these need no threshold and no delay. `pcaserve_alerts_active`
  # supplies the severity, omits an alert that opens in a silence, and holds a short alert for a minute for the scrape.
  # Every replica reports the same alerts, hence `max`. While no replica can read the database, `ALERTS` keeps the
  # firing alerts, so that an outage is not reported as a recovery.
  - name: pcaserve-models
    rules:
      - alert: PcaserveDataChanged
        expr: |
          max by (job, model, version, rule, severity) (
            pcaserve_alerts_active{rule=~"reconstruction_error|anomaly_rate"}
            or (ALERTS{alertname="PcaserveDataChanged"} unless on (job) pcaserve_database_up == 1)
          )
        annotations:
          summary: "Rows sent to {{ $labels.model }}@{{ $labels.version }} differ from its training rows ({{ $labels.rule }})"
          description: &contributors >-
            Top contributors:
            {{- range printf `sort_desc(max by (cause) (pcaserve_alert_blame{job=%q, model=%q, version=%q, rule=%q}))`
            $labels.job $labels.model $labels.version $labels.rule | query }}
            {{ .Labels.cause }} ({{ .Value | humanizePercentage }}){{ end }}
          runbook_url: "{{ $externalURL }}/user/on-call.md#the-data-has-changed"

      - alert: PcaserveDataQuality
        expr: |
          max by (job, model, version, rule, severity) (
            pcaserve_alerts_active{rule=~"extreme_score|stuck_feature|missing_feature|feature_drift"}
            or (ALERTS{alertname="PcaserveDataQuality"} unless on (job) pcaserve_database_up == 1)
          )
        annotations:
          summary: "{{ $labels.rule }} fires for {{ $labels.model }}@{{ $labels.version }}"
          description: *contributors
          runbook_url: "{{ $externalURL }}/user/on-call.md#a-row-or-a-feature-is-faulty"

      - alert: PcaserveSeriesAlert
        expr: |
          max by (job, model, version, rule, severity) (
            pcaserve_alerts_active{rule=~"series_anomaly|baseline_shift|stale_series"}
            or (ALERTS{alertname="PcaserveSeriesAlert"} unless on (job) pcaserve_database_up == 1)
          )
        annotations:
          summary: "{{ $labels.rule }} fires for one or more series of {{ $labels.model }}@{{ $labels.version }}"
          description: *contributors
          runbook_url: "{{ $externalURL }}/user/on-call.md#a-series-is-anomalous"

      - alert: PcaserveRequestsRefused
        expr: |
          max by (job, model, version, rule, severity) (
            pcaserve_alerts_active{rule=~"rejected_requests"}
            or (ALERTS{alertname="PcaserveRequestsRefused"} unless on (job) pcaserve_database_up == 1)
          )
        annotations:
          summary: "{{ $labels.model }}@{{ $labels.version }} is rejecting scoring requests"
          description: *contributors
          runbook_url: "{{ $externalURL }}/user/on-call.md#rows-are-not-being-scored"

      - alert: PcaserveNoData
        expr: |
          max by (job, model, version, rule, severity) (
            pcaserve_alerts_active{rule=~"no_data"}
            or (ALERTS{alertname="PcaserveNoData"} unless on (job) pcaserve_database_up == 1)
          )
        annotations:
          summary: "{{ $labels.model }} is receiving no rows"
          runbook_url: "{{ $externalURL }}/user/on-call.md#rows-are-not-being-scored"

  - name: pcaserve-service
    rules:
      # Always fires. Route it to a dead man's switch, which pages if Prometheus or Alertmanager stops.
      - alert: PcaserveHeartbeat
        expr: vector(1)
        labels:
          severity: none
        annotations:
          summary: "Prometheus and Alertmanager are delivering pcaserve's alerts"
          runbook_url: &service_runbook "{{ $externalURL }}/user/on-call.md#the-service-is-failing"

      - alert: PcaserveDown
        expr: up{job="pcaserve"} == 0 or absent(up{job="pcaserve"})
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Prometheus cannot scrape pcaserve {{ $labels.instance }}"
          runbook_url: *service_runbook

      - alert: PcaserveDatabaseAway
        expr: pcaserve_database_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot reach its database, so it cannot open or resolve alerts"
          runbook_url: *service_runbook

      - alert: PcaserveServerErrors
        expr: |
          sum by (job) (rate(pcaserve_requests_total{route!~"health|readiness|serverLive|serverReady|getMetrics", status=~"5.."}[5m]))
            / sum by (job) (rate(pcaserve_requests_total{route!~"health|readiness|serverLive|serverReady|getMetrics"}[5m])) > 0.05
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to pcaserve have a 5xx status"
          runbook_url: *service_runbook

      - alert: PcaserveWebhooksFailing
        expr: max by (job, receiver) (pcaserve_webhook_deliveries_failing + pcaserve_webhook_deliveries_abandoned) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Deliveries to the receiver {{ $labels.receiver }} are failing"
          runbook_url: *service_runbook
