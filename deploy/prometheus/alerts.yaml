# Each alert has a runbook under its name in docs/operations.md.
# Every selector names the job, and the Helm chart narrows that matcher to one release.
groups:
  - name: ttygate
    rules:
      - alert: TtygateDown
        expr: up{job="ttygate"} == 0 or absent(up{job="ttygate"})
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The gateway is gone, or does not answer scrapes.

      - alert: TtygateAgentDown
        expr: ttygate_agent_up{job="ttygate"} == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The gateway is running, but its agent does not answer.

      - alert: TtygateAgentFlapping
        # Each return resets TtygateAgentDown.
        expr: |
          avg_over_time(ttygate_agent_up{job="ttygate"}[15m]) < 0.8
            and changes(ttygate_agent_up{job="ttygate"}[15m]) > 2
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The agent keeps going down and coming back.

      - alert: TtygateNotReady
        expr: ttygate_ready{job="ttygate"} == 0 and ttygate_agent_up{job="ttygate"} == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The agent is up, but the gateway is drained or has no certificate.

      - alert: TtygateTurnsFailing
        # More than two, so that one failure on a quiet agent pages nobody.
        expr: |
          (increase(ttygate_turns_total{job="ttygate",status=~"error_agent|error_provider"}[15m]) > 2.5)
            / ignoring (status) group_left sum without (status) (increase(ttygate_turns_total{job="ttygate"}[15m]))
            > 0.2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over a fifth of turns end as {{ $labels.status }}.

      - alert: TtygateModelSilent
        expr: ttygate_model_silence_seconds{job="ttygate"} > 240
        labels: {severity: warning}
        annotations:
          summary: A turn has waited over four minutes for the model.

      - alert: TtygateTurnStuck
        expr: ttygate_oldest_running_turn_age_seconds{job="ttygate"} > 2 * 3600
        labels: {severity: warning}
        annotations:
          summary: A turn has been running for over two hours.

      - alert: TtygateAtLimit
        # "waiting" is one conversation's queue and "spend" one subject's cap, which say nothing of the gateway's capacity.
        expr: increase(ttygate_refusals_total{job="ttygate",limit!~"waiting|spend"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The gateway keeps refusing work at its limit on {{ $labels.limit }}.

      - alert: TtygateOverShare
        expr: increase(ttygate_share_refusals_total{job="ttygate"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One user keeps asking for over a quarter of the limit on {{ $labels.limit }}.

      - alert: TtygateSpendCapped
        expr: increase(ttygate_refusals_total{job="ttygate",limit="spend"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: A user's turns are rejected at their monthly cap.

      - alert: TtygateSpendSurge
        expr: |
          increase(ttygate_cost_usd_total{job="ttygate"}[1h]) > 10
            unless increase(ttygate_cost_usd_total{job="ttygate"}[1h]) < 10 * increase(ttygate_cost_usd_total{job="ttygate"}[7d] offset 1h) / (7 * 24)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The last hour cost over $10, and ten times the week's average.

      - alert: TtygateAuthFailures
        # Scanners send no credential all day.
        expr: sum without (reason) (rate(ttygate_auth_failures_total{job="ttygate",reason!="missing"}[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than one credential a second is being refused.

      - alert: TtygateKeysUnavailable
        expr: increase(ttygate_auth_failures_total{job="ttygate",reason="keys_unavailable"}[5m]) > 0
        for: 6m
        labels: {severity: critical}
        annotations:
          summary: JWTs are refused because the gateway cannot fetch their keys.

      - alert: TtygateCertificateExpiring
        expr: (ttygate_certificate_expiry_timestamp_seconds{job="ttygate"} > 0) - time() < 7 * 86400
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The served certificate has less than a week left.

      - alert: TtygateCertificateFailing
        # ACME retries can be an hour apart.
        expr: |
          increase(ttygate_certificate_failures_total{job="ttygate"}[2h]) > 0
            unless changes(ttygate_certificate_expiry_timestamp_seconds{job="ttygate"}[2h]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A certificate could not be loaded, obtained or renewed.

      - alert: TtygateStoreFailing
        expr: |
          increase(ttygate_store_errors_total{job="ttygate"}[10m]) > 0
            or increase(ttygate_frames_lost_total{job="ttygate"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: The store is failing, so history has gaps and messages may be refused.

      - alert: TtygateStoreNearlyFull
        expr: ttygate_store_bytes{job="ttygate"} > 0.8 * 256 * 2^20
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Held messages and schedules fill over 80% of their 256 MiB.

      - alert: TtygateHistoryOverLimit
        # History at its limit is normal.
        expr: ttygate_history_bytes{job="ttygate"} > 1.2 * (ttygate_history_limit_bytes{job="ttygate"} > 0)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: History is over its limit, and is not being trimmed.

      - alert: TtygateFallbackFailing
        expr: |
          increase(ttygate_fallback_posts_total{job="ttygate",outcome="failed"}[1h]) > 1.5
            unless ignoring (outcome) increase(ttygate_fallback_posts_total{job="ttygate",outcome="taken"}[1h]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: TTY_FALLBACK_URL takes no messages.

      - alert: TtygateEventsFailing
        expr: |
          ttygate_events_backlog{job="ttygate"} > 0
            unless ignoring (outcome) increase(ttygate_event_posts_total{job="ttygate",outcome="taken"}[5m]) > 0
            or increase(ttygate_event_posts_total{job="ttygate",outcome="expired"}[1h]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: TTY_EVENTS_URL is not taking events.

      - alert: TtygateMessagesExpired
        expr: increase(ttygate_messages_total{job="ttygate",outcome="expired"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: Held messages were dropped after seven days with no socket.

      - alert: TtygateHistoryBacklog
        expr: ttygate_verbatim_backlog{job="ttygate"} > 0 and ttygate_agent_up{job="ttygate"} == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: Messages are not reaching the agent's history.
