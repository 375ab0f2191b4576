global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [/etc/prometheus/alerts.yaml]

scrape_configs:
  # The alerts select this job, and the dashboard's variables these two labels.
  - job_name: ttygate
    static_configs:
      - targets: ["ttygate-network-1:8091"]
        labels: {namespace: compose, agent: agent}
