# Overlay: Prometheus with the alerts on 127.0.0.1:9090, and a read-only Grafana with the dashboard on 127.0.0.1:3000.
x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./monitoring/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus

  grafana:
    <<: *service
    image: grafana/grafana:12.1.1
    ports:
      - 127.0.0.1:3000:3000
    environment:
      # No account exists, so there is no default password.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/ttygate.json
    volumes:
      - ./monitoring/datasource.yaml:/etc/grafana/provisioning/datasources/ttygate.yaml:ro
      - ./monitoring/dashboards.yaml:/etc/grafana/provisioning/dashboards/ttygate.yaml:ro
      - ../grafana:/etc/grafana/dashboards:ro

volumes:
  prometheus:
