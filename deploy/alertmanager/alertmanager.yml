route:
  receiver: on-call
  # One fault often fires several rules or series of a model. They are sent as one notification.
  group_by: [alertname, model]
  group_wait: 20s
  group_interval: 5m
  repeat_interval: 4h
  routes:
    - matchers: ['alertname = PcaserveHeartbeat']
      receiver: heartbeat
      group_wait: 0s
      group_interval: 1m
      repeat_interval: 1m
    - matchers: ['severity = warning']
      receiver: warnings

inhibit_rules:
  # No rows are scored while all requests are rejected, and the rejections give the cause.
  - source_matchers: ['rule = rejected_requests']
    target_matchers: ['rule = no_data']
    equal: [job, model]
  - source_matchers: ['alertname = PcaserveDatabaseAway']
    target_matchers: ['alertname = PcaserveServerErrors']
    equal: [job]

# Without integrations, alerts appear only on Alertmanager's page. Add a pager, chat or mail to each receiver:
#   slack_configs:
#     - api_url_file: /etc/alertmanager/slack-url
#       send_resolved: true
#       text: "{{ range .Alerts }}{{ .Annotations.summary }} {{ .Annotations.description }}\n{{ end }}"
receivers:
  - name: on-call # critical alerts
  - name: warnings
  - name: heartbeat # a dead man's switch, which pages when it is not called for a few minutes
