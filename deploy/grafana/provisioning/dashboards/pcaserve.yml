apiVersion: 1
providers:
  - name: pcaserve
    type: file
    options:
      path: /etc/grafana/dashboards
