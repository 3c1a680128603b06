# docs/operations.md says what to do about each alert.
# The first three expect the members' job label to contain "oncesink".
groups:
  - name: oncesink
    rules:
      - alert: OncesinkAbsent
        expr: absent(up{job=~".*oncesink.*"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Prometheus finds no oncesink member.

      - alert: OncesinkDown
        expr: up{job=~".*oncesink.*"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: OncesinkRestarting
        expr: changes(process_start_time_seconds{job=~".*oncesink.*"}[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting."

      # A member that cannot start gives up every 30 seconds, so the window bridges its restarts.
      - alert: OncesinkHeld
        expr: max by (namespace, job, dependency) (avg_over_time(oncesink_held[5m])) > 0.5
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} is held by {{ $labels.dependency }}."

      - alert: OncesinkLagging
        expr: max by (namespace, job, topic) (oncesink_lag_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Records of {{ $labels.topic }} have waited {{ $value | humanizeDuration }}."

      # Gaps and rewinds are mostly found as a member starts, before its first scrape.
      # increase() cannot see those, so a series that is new and above zero counts too.
      - alert: OncesinkRetentionGap
        expr: |
          sum by (namespace, job, topic) (
            increase(oncesink_retention_gaps_total[1h]) > 0
            or (oncesink_retention_gaps_total > 0 unless last_over_time(oncesink_retention_gaps_total[1d] offset 1h))
          )
        labels: {severity: critical}
        annotations:
          summary: "Retention removed records of {{ $labels.topic }} before they were read."

      - alert: OncesinkRewound
        expr: |
          sum by (namespace, job, topic, cause) (
            increase(oncesink_rewinds_total[1h]) > 0
            or (oncesink_rewinds_total > 0 unless last_over_time(oncesink_rewinds_total[1d] offset 1h))
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topic }} is read again because {{ $labels.cause }} lost data."

      - alert: OncesinkDeadLetters
        expr: |
          sum by (namespace, job, route) (
            increase(oncesink_records_total{outcome="rejected"}[1h]) > 0
            or (oncesink_records_total{outcome="rejected"} > 0 unless last_over_time(oncesink_records_total{outcome="rejected"}[1d] offset 1h))
          )
        labels: {severity: warning}
        annotations:
          summary: "Route {{ $labels.route }} has stored dead letters in the last hour."

      - alert: OncesinkRedisDown
        expr: min by (namespace, job) (avg_over_time(oncesink_redis_up[5m])) < 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} is writing without Redis, more slowly."
