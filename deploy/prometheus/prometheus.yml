global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: pcaserve
    authorization:
      credentials_file: /run/keys/pcaserve
    # One target per replica, not a load balancer, because request counts are per replica.
    static_configs:
      - targets: ["pcaserve:8000"]
