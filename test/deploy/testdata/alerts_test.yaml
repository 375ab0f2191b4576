# For `promtool test rules`. A sample is a minute.
rule_files: [../../../deploy/prometheus/alerts.yaml]

tests:
  - name: TtygateDown, a failed scrape, then a vanished target
    interval: 1m
    input_series:
      - {series: 'up{job="ttygate"}', values: 1 0x4 1x4 stale _x10 1}
    alert_rule_test:
      - {eval_time: 2m, alertname: TtygateDown, exp_alerts: []}
      - {eval_time: 5m, alertname: TtygateDown, exp_alerts: [{
          exp_labels: {job: ttygate, severity: critical},
          exp_annotations: {summary: "The gateway is gone, or does not answer scrapes."}}]}
      - {eval_time: 8m, alertname: TtygateDown, exp_alerts: []}
      - {eval_time: 16m, alertname: TtygateDown, exp_alerts: [{
          exp_labels: {job: ttygate, severity: critical},
          exp_annotations: {summary: "The gateway is gone, or does not answer scrapes."}}]}
      - {eval_time: 22m, alertname: TtygateDown, exp_alerts: []}

  - name: TtygateAgentDown, an outage, but not a restart
    interval: 1m
    input_series:
      - {series: 'ttygate_agent_up{job="ttygate"}', values: 0 1 0x4 1}
    alert_rule_test:
      - {eval_time: 1m, alertname: TtygateAgentDown, exp_alerts: []}
      - {eval_time: 6m, alertname: TtygateAgentDown, exp_alerts: [{
          exp_labels: {job: ttygate, severity: critical},
          exp_annotations: {summary: "The gateway is running, but its agent does not answer."}}]}
      - {eval_time: 7m, alertname: TtygateAgentDown, exp_alerts: []}

  - name: TtygateNotReady, only while the agent is up
    interval: 1m
    input_series:
      - {series: 'ttygate_ready{job="ttygate"}', values: 0x30 1}
      - {series: 'ttygate_agent_up{job="ttygate"}', values: 0x14 1x20}
    alert_rule_test:
      - {eval_time: 14m, alertname: TtygateNotReady, exp_alerts: []}
      - {eval_time: 30m, alertname: TtygateNotReady, exp_alerts: [{
          exp_labels: {job: ttygate, severity: critical},
          exp_annotations: {summary: "The agent is up, but the gateway is drained or has no certificate."}}]}
      - {eval_time: 31m, alertname: TtygateNotReady, exp_alerts: []}

  - name: TtygateTurnsFailing, a large share, but not a small one
    interval: 1m
    input_series:
      - {series: 'ttygate_turns_total{job="ttygate",status="ok"}', values: 0+10x60}
      - {series: 'ttygate_turns_total{job="ttygate",status="error_agent"}', values: 0+1x60}
      - {series: 'ttygate_turns_total{job="ttygate",status="error_provider"}', values: 0+5x30 150x30}
    alert_rule_test:
      - {eval_time: 25m, alertname: TtygateTurnsFailing, exp_alerts: [{
          exp_labels: {job: ttygate, severity: warning, status: error_provider},
          exp_annotations: {summary: "Over a fifth of turns end as error_provider."}}]}
      - {eval_time: 55m, alertname: TtygateTurnsFailing, exp_alerts: []}

  - name: TtygateTurnsFailing, not for one failure on a quiet agent
    interval: 1m
    input_series:
      - {series: 'ttygate_turns_total{job="ttygate",status="error_agent"}', values: 0x20 1x20}
    alert_rule_test:
      - {eval_time: 30m, alertname: TtygateTurnsFailing, exp_alerts: []}

  - name: TtygateTurnStuck, after two hours
    interval: 1m
    input_series:
      - {series: 'ttygate_oldest_running_turn_age_seconds{job="ttygate"}', values: 0+60x130 0}
    alert_rule_test:
      - {eval_time: 90m, alertname: TtygateTurnStuck, exp_alerts: []}
      - {eval_time: 125m, alertname: TtygateTurnStuck, exp_alerts: [{
          exp_labels: {job: ttygate, severity: warning},
          exp_annotations: {summary: "A turn has been running for over two hours."}}]}
      - {eval_time: 131m, alertname: TtygateTurnStuck, exp_alerts: []}

  - name: TtygateAtLimit, the gateway's limits, but not a conversation's
    interval: 1m
    input_series:
      - {series: 'ttygate_refusals_total{job="ttygate",limit="sockets"}', values: 0+1x20 20x20}
      - {series: 'ttygate_refusals_total{job="ttygate",limit="waiting"}', values: 0+1x40}
    alert_rule_test:
      - {eval_time: 5m, alertname: TtygateAtLimit, exp_alerts: []}
      - {eval_time: 15m, alertname: TtygateAtLimit, exp_alerts: [{
          exp_labels: {job: ttygate, severity: warning, limit: sockets},
          exp_annotations: {summary: "The gateway keeps refusing work at its limit on sockets."}}]}
      - {eval_time: 30m, alertname: TtygateAtLimit, exp_alerts: []}

  - name: TtygateAuthFailures, bad credentials, but not missing ones
    interval: 1m
    input_series:
      - {series: 'ttygate_auth_failures_total{job="ttygate",reason="invalid"}', values: 0+120x20 2400x20}
      - {series: 'ttygate_auth_failures_total{job="ttygate",reason="missing"}', values: 0+600x40}
    alert_rule_test:
      - {eval_time: 20m, alertname: TtygateAuthFailures, exp_alerts: [{
          exp_labels: {job: ttygate, severity: warning},
          exp_annotations: {summary: "More than one credential a second is being refused."}}]}
      - {eval_time: 30m, alertname: TtygateAuthFailures, exp_alerts: []}

  - name: TtygateKeysUnavailable, lasting refusals, but not one at start-up
    interval: 1m
    input_series:
      - {series: 'ttygate_auth_failures_total{job="ttygate",reason="keys_unavailable"}', values: 0 1x9 2+1x10 12x20}
    alert_rule_test:
      - {eval_time: 7m, alertname: TtygateKeysUnavailable, exp_alerts: []}
      - {eval_time: 20m, alertname: TtygateKeysUnavailable, exp_alerts: [{
          exp_labels: {job: ttygate, severity: critical, reason: keys_unavailable},
          exp_annotations: {summary: "JWTs are refused because the gateway cannot fetch their keys."}}]}
      - {eval_time: 30m, alertname: TtygateKeysUnavailable, exp_alerts: []}

  - name: TtygateCertificateExpiring, a day left, but not with TLS off
    interval: 1m
    input_series:
      - {series: 'ttygate_certificate_expiry_timestamp_seconds{job="ttygate"}', values: 0x14 86400x15 7776000}
    alert_rule_test:
      - {eval_time: 14m, alertname: TtygateCertificateExpiring, exp_alerts: []}
      - {eval_time: 30m, alertname: TtygateCertificateExpiring, exp_alerts: [{
          exp_labels: {job: ttygate, severity: critical},
          exp_annotations: {summary: "The served certificate has less than a week left."}}]}
      - {eval_time: 31m, alertname: TtygateCertificateExpiring, exp_alerts: []}

  - name: TtygateCertificateFailing, until a new certificate is served
    interval: 1m
    input_series:
      - {series: 'ttygate_certificate_failures_total{job="ttygate"}', values: 0 1x60}
      - {series: 'ttygate_certificate_expiry_timestamp_seconds{job="ttygate"}', values: 2592000x30 7776000x30}
    alert_rule_test:
      - {eval_time: 30m, alertname: TtygateCertificateFailing, exp_alerts: [{
          exp_labels: {job: ttygate, severity: warning},
          exp_annotations: {summary: "A certificate could not be loaded, obtained or renewed."}}]}
      - {eval_time: 31m, alertname: TtygateCertificateFailing, exp_alerts: []}

  - name: TtygateStoreFailing, at once
    interval: 1m
    input_series:
      - {series: 'ttygate_store_errors_total{job="ttygate"}', values: 0x4 1x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: TtygateStoreFailing, exp_alerts: []}
      - {eval_time: 5m, alertname: TtygateStoreFailing, exp_alerts: [{
          exp_labels: {job: ttygate, severity: critical},
          exp_annotations: {summary: "Writes to the store fail, so messages and schedules are refused."}}]}
      - {eval_time: 20m, alertname: TtygateStoreFailing, exp_alerts: []}

  - name: TtygateStoreNearlyFull, past 80%
    interval: 1m
    input_series:
      - {series: 'ttygate_store_bytes{job="ttygate"}', values: 200000000x19 220000000x20 0}
    alert_rule_test:
      - {eval_time: 19m, alertname: TtygateStoreNearlyFull, exp_alerts: []}
      - {eval_time: 40m, alertname: TtygateStoreNearlyFull, exp_alerts: [{
          exp_labels: {job: ttygate, severity: warning},
          exp_annotations: {summary: "The store is over 80% of its 256 MiB."}}]}
      - {eval_time: 41m, alertname: TtygateStoreNearlyFull, exp_alerts: []}

  - name: TtygateMessagesExpired, for an hour
    interval: 1m
    input_series:
      - {series: 'ttygate_messages_total{job="ttygate",outcome="expired"}', values: 0x4 3x70}
      - {series: 'ttygate_messages_total{job="ttygate",outcome="held"}', values: 0+1x70}
    alert_rule_test:
      - {eval_time: 4m, alertname: TtygateMessagesExpired, exp_alerts: []}
      - {eval_time: 5m, alertname: TtygateMessagesExpired, exp_alerts: [{
          exp_labels: {job: ttygate, severity: warning, outcome: expired},
          exp_annotations: {summary: "Held messages were dropped after seven days with no socket."}}]}
      - {eval_time: 70m, alertname: TtygateMessagesExpired, exp_alerts: []}

  - name: TtygateHistoryBacklog, for longer than a long turn
    interval: 1m
    input_series:
      - {series: 'ttygate_verbatim_backlog{job="ttygate"}', values: 2x130 0}
      - {series: 'ttygate_agent_up{job="ttygate"}', values: 1x131}
    alert_rule_test:
      - {eval_time: 90m, alertname: TtygateHistoryBacklog, exp_alerts: []}
      - {eval_time: 130m, alertname: TtygateHistoryBacklog, exp_alerts: [{
          exp_labels: {job: ttygate, severity: warning},
          exp_annotations: {summary: "Messages are not reaching the agent's history."}}]}
      - {eval_time: 131m, alertname: TtygateHistoryBacklog, exp_alerts: []}
