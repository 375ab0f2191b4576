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

      - alert: TtygateTurnStuck
        expr: ttygate_oldest_running_turn_age_seconds{job="ttygate"} > 2 * 3600
        labels: {severity: warning}
        annotations:
          summary: A turn has been running for over two hours.

      - alert: TtygateAtLimit
        # "waiting" is one conversation's queue, which says nothing of the gateway's capacity.
        expr: increase(ttygate_refusals_total{job="ttygate",limit!="waiting"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The gateway keeps refusing work at its limit on {{ $labels.limit }}.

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
        expr: increase(ttygate_store_errors_total{job="ttygate"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Writes to the store fail, so messages and schedules are refused.

      - alert: TtygateStoreNearlyFull
        expr: ttygate_store_bytes{job="ttygate"} > 0.8 * 256 * 2^20
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The store is over 80% of its 256 MiB.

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
