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
      - {series: 'ttygate_refusals_total{job="ttygate",limit="spend"}', values: 0+1x40}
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
          exp_annotations: {summary: "The store is failing, so history has gaps and messages may be refused."}}]}
      - {eval_time: 20m, alertname: TtygateStoreFailing, exp_alerts: []}

  - name: TtygateStoreNearlyFull, past 80%
    interval: 1m
    input_series:
      - {series: 'ttygate_store_bytes{job="ttygate"}', values: 200000000x19 220000000x20 0}
    alert_rule_test:
      - {eval_time: 19m, alertname: TtygateStoreNearlyFull, exp_alerts: []}
      - {eval_time: 40m, alertname: TtygateStoreNearlyFull, exp_alerts: [{
          exp_labels: {job: ttygate, severity: warning},
          exp_annotations: {summary: "Held messages and schedules fill over 80% of their 256 MiB."}}]}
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

  - name: TtygateStoreFailing, for lost frames too
    interval: 1m
    input_series:
      - {series: 'ttygate_frames_lost_total{job="ttygate"}', values: 0x4 9x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: TtygateStoreFailing, exp_alerts: [{
          exp_labels: {job: ttygate, severity: critical},
          exp_annotations: {summary: "The store is failing, so history has gaps and messages may be refused."}}]}
      - {eval_time: 20m, alertname: TtygateStoreFailing, exp_alerts: []}

  - name: TtygateAgentFlapping, down 70% of the time in spells of two or three minutes, but not one outage
    interval: 1m
    input_series:
      - {series: 'ttygate_agent_up{job="ttygate"}', values: 1x9 0x5 1x23 0 0 1 0 0 1 0 0 0 1 0 0 1 0 0 1 0 0 0 1x30}
    alert_rule_test:
      - {eval_time: 21m, alertname: TtygateAgentFlapping, exp_alerts: []}
      - {eval_time: 55m, alertname: TtygateAgentFlapping, exp_alerts: [{
          exp_labels: {job: ttygate, severity: critical},
          exp_annotations: {summary: "The agent keeps going down and coming back."}}]}
      - {eval_time: 75m, alertname: TtygateAgentFlapping, exp_alerts: []}

  - name: TtygateModelSilent, a provider that hangs for six minutes
    interval: 1m
    input_series:
      - {series: 'ttygate_model_silence_seconds{job="ttygate"}', values: 0+60x6 0}
    alert_rule_test:
      - {eval_time: 3m, alertname: TtygateModelSilent, exp_alerts: []}
      - {eval_time: 5m, alertname: TtygateModelSilent, exp_alerts: [{
          exp_labels: {job: ttygate, severity: warning},
          exp_annotations: {summary: "A turn has waited over four minutes for the model."}}]}
      - {eval_time: 7m, alertname: TtygateModelSilent, exp_alerts: []}

  - name: TtygateOverShare, for ten minutes
    interval: 1m
    input_series:
      - {series: 'ttygate_share_refusals_total{job="ttygate",limit="sockets"}', values: 0+1x20 20x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: TtygateOverShare, exp_alerts: []}
      - {eval_time: 15m, alertname: TtygateOverShare, exp_alerts: [{
          exp_labels: {job: ttygate, severity: warning, limit: sockets},
          exp_annotations: {summary: "One user keeps asking for over a quarter of the limit on sockets."}}]}
      - {eval_time: 30m, alertname: TtygateOverShare, exp_alerts: []}

  - name: TtygateSpendCapped, for an hour
    interval: 1m
    input_series:
      - {series: 'ttygate_refusals_total{job="ttygate",limit="spend"}', values: 0x4 1x70}
    alert_rule_test:
      - {eval_time: 4m, alertname: TtygateSpendCapped, exp_alerts: []}
      - {eval_time: 5m, alertname: TtygateSpendCapped, exp_alerts: [{
          exp_labels: {job: ttygate, severity: warning, limit: spend},
          exp_annotations: {summary: "A user's turns are rejected at their monthly cap."}}]}
      - {eval_time: 70m, alertname: TtygateSpendCapped, exp_alerts: []}

  - name: TtygateSpendSurge, a new agent at $60 an hour
    interval: 1m
    input_series:
      - {series: 'ttygate_cost_usd_total{job="ttygate"}', values: 0+0.01x30 1+1x30 31x80}
    alert_rule_test:
      - {eval_time: 30m, alertname: TtygateSpendSurge, exp_alerts: []}
      - {eval_time: 55m, alertname: TtygateSpendSurge, exp_alerts: [{
          exp_labels: {job: ttygate, severity: warning},
          exp_annotations: {summary: "The last hour cost over $10, and ten times the week's average."}}]}
      - {eval_time: 130m, alertname: TtygateSpendSurge, exp_alerts: []}

  - name: TtygateSpendSurge, not an agent that has cost as much for a day
    interval: 1m
    input_series:
      - {series: 'ttygate_cost_usd_total{job="ttygate"}', values: 0+1x1440}
    alert_rule_test:
      - {eval_time: 1440m, alertname: TtygateSpendSurge, exp_alerts: []}

  - name: TtygateHistoryOverLimit, but not at it
    interval: 1m
    input_series:
      - {series: 'ttygate_history_bytes{job="ttygate"}', values: 1000x39 1300x40 1000}
      - {series: 'ttygate_history_limit_bytes{job="ttygate"}', values: 1000x81}
    alert_rule_test:
      - {eval_time: 39m, alertname: TtygateHistoryOverLimit, exp_alerts: []}
      - {eval_time: 75m, alertname: TtygateHistoryOverLimit, exp_alerts: [{
          exp_labels: {job: ttygate, severity: warning},
          exp_annotations: {summary: "History is over its limit, and is not being trimmed."}}]}
      - {eval_time: 81m, alertname: TtygateHistoryOverLimit, exp_alerts: []}

  - name: TtygateFallbackFailing, until a post is taken
    interval: 1m
    input_series:
      - {series: 'ttygate_fallback_posts_total{job="ttygate",outcome="failed"}', values: 0+1x30}
      - {series: 'ttygate_fallback_posts_total{job="ttygate",outcome="taken"}', values: 0x24 1x5}
    alert_rule_test:
      - {eval_time: 5m, alertname: TtygateFallbackFailing, exp_alerts: []}
      - {eval_time: 20m, alertname: TtygateFallbackFailing, exp_alerts: [{
          exp_labels: {job: ttygate, severity: warning, outcome: failed},
          exp_annotations: {summary: "TTY_FALLBACK_URL takes no messages."}}]}
      - {eval_time: 26m, alertname: TtygateFallbackFailing, exp_alerts: []}

  - name: TtygateEventsFailing, a stuck backlog or a dropped event, but not a busy backlog
    interval: 1m
    input_series:
      - {series: 'ttygate_events_backlog{job="ttygate"}', values: 3x50 0x90}
      - {series: 'ttygate_event_posts_total{job="ttygate",outcome="taken"}', values: 0+5x20 100x120}
      - {series: 'ttygate_event_posts_total{job="ttygate",outcome="expired"}', values: 0x50 3x90}
    alert_rule_test:
      - {eval_time: 20m, alertname: TtygateEventsFailing, exp_alerts: []}
      - {eval_time: 45m, alertname: TtygateEventsFailing, exp_alerts: [{
          exp_labels: {job: ttygate, severity: warning},
          exp_annotations: {summary: "TTY_EVENTS_URL is not taking events."}}]}
      - {eval_time: 70m, alertname: TtygateEventsFailing, exp_alerts: [{
          exp_labels: {job: ttygate, severity: warning, outcome: expired},
          exp_annotations: {summary: "TTY_EVENTS_URL is not taking events."}}]}
      - {eval_time: 120m, alertname: TtygateEventsFailing, exp_alerts: []}
