rule_files: [../../deploy/prometheus/rules.yml]
evaluation_interval: 1m

tests:
  - name: Two replicas give one alert, which persists through a database outage and then resolves
    interval: 1m
    input_series:
      - series: pcaserve_alerts_active{job="pcaserve", instance="a", model="m", version="1", rule="rejected_requests", severity="critical"}
        values: 1 1 stale
      - series: pcaserve_alerts_active{job="pcaserve", instance="b", model="m", version="1", rule="rejected_requests", severity="critical"}
        values: 1 1 stale
      - series: pcaserve_database_up{job="pcaserve", instance="a"}
        values: 1 1 0x9 1 1
      - series: up{job="pcaserve", instance="a"}
        values: 1x14
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing", severity="critical"})
        eval_time: 11m
        exp_samples:
          - { labels: '{alertname="PcaserveRequestsRefused"}', value: 1 }
          - { labels: '{alertname="PcaserveDatabaseAway"}', value: 1 }
      - expr: count by (alertname) (ALERTS)
        eval_time: 13m
        exp_samples:
          - { labels: '{alertname="PcaserveHeartbeat"}', value: 1 }

  - name: Each alert has its severity
    interval: 1m
    input_series:
      - series: up{job="pcaserve", instance="a"}
        values: 0x10
      - series: pcaserve_requests_total{job="pcaserve", route="transform", status="200"}
        values: 0+90x10
      - series: pcaserve_requests_total{job="pcaserve", route="transform", status="503"}
        values: 0+10x10
      - series: pcaserve_webhook_deliveries_failing{job="pcaserve", receiver="1"}
        values: 1x10
      - series: pcaserve_webhook_deliveries_abandoned{job="pcaserve", receiver="1"}
        values: 0x10
      - series: pcaserve_alerts_active{job="pcaserve", model="m", version="1", rule="no_data", severity="critical"}
        values: 1x10
      - series: pcaserve_alerts_active{job="pcaserve", model="m", version="1", rule="stuck_feature", severity="warning"}
        values: 1x10
      - series: pcaserve_alerts_active{job="pcaserve", model="m", version="1", rule="series_anomaly", severity="critical"}
        values: 1000x10
    promql_expr_test:
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples:
          - { labels: '{alertname="PcaserveHeartbeat", severity="none"}', value: 1 }
          - { labels: '{alertname="PcaserveDown", severity="critical"}', value: 1 }
          - { labels: '{alertname="PcaserveServerErrors", severity="warning"}', value: 1 }
          - { labels: '{alertname="PcaserveWebhooksFailing", severity="warning"}', value: 1 }
          - { labels: '{alertname="PcaserveNoData", severity="critical"}', value: 1 }
          - { labels: '{alertname="PcaserveDataQuality", severity="warning"}', value: 1 }
          - { labels: '{alertname="PcaserveSeriesAlert", severity="critical"}', value: 1 }

  - name: Failed readiness probes are not server errors
    interval: 1m
    input_series:
      - series: pcaserve_requests_total{job="pcaserve", route="transform", status="200"}
        values: 0+90x10
      - series: pcaserve_requests_total{job="pcaserve", route="readiness", status="503"}
        values: 0+60x10
    promql_expr_test:
      - expr: ALERTS{alertname="PcaserveServerErrors"}
        eval_time: 8m
        exp_samples: []
