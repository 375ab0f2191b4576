apiVersion: 1
providers:
  - name: ttygate
    options:
      path: /etc/grafana/dashboards
