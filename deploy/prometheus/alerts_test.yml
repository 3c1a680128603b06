# promtool test rules alerts_test.yml. Samples are a minute apart.
rule_files: [alerts.yml]
tests:
  - name: a healthy member, with a brief outage and a restart, raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="oncesink",instance="a"}', values: 1x9 0 0 1x20}
      - {series: 'process_start_time_seconds{job="oncesink",instance="a"}', values: 5x9 _ _ 700x20}
      - {series: 'oncesink_held{job="oncesink",dependency="postgres"}', values: 0x9 1 1 0x20}
      - {series: 'oncesink_lag_seconds{job="oncesink",topic="t",partition="0"}', values: 0x9 400 460 0x20}
      - {series: 'oncesink_redis_up{job="oncesink"}', values: 1x9 0 0 1x20}
      - {series: 'oncesink_retention_gaps_total{job="oncesink",topic="t"}', values: 0x30}
      - {series: 'oncesink_rewinds_total{job="oncesink",topic="t",cause="kafka"}', values: 0x30}
      - {series: 'oncesink_records_total{job="oncesink",route="r",outcome="rejected"}', values: 0x30}
      - {series: 'oncesink_records_total{job="oncesink",route="r",outcome="inserted"}', values: 0+100x30}
      - {series: 'up{job="other"}', values: 0x30}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 30m, exp_samples: []}

  - name: no member at all
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x15}
    alert_rule_test:
      - alertname: OncesinkAbsent
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Prometheus finds no oncesink member.}

  - name: one member is down and another restarts
    interval: 1m
    input_series:
      - {series: 'up{job="orders-oncesink",instance="a"}', values: 1 0x10}
      - {series: 'process_start_time_seconds{job="orders-oncesink",instance="b"}', values: 0+60x10}
    alert_rule_test:
      - alertname: OncesinkDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: orders-oncesink, instance: a}
            exp_annotations: {summary: a does not answer scrapes.}
      - alertname: OncesinkRestarting
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, job: orders-oncesink, instance: b}
            exp_annotations: {summary: b keeps restarting.}

  - name: an outage raises one alert for all members, also through their restarts
    interval: 1m
    input_series:
      - {series: 'oncesink_held{job="oncesink",instance="a",dependency="postgres"}', values: 0 1 1 stale 1 1 stale 1 1}
      - {series: 'oncesink_held{job="oncesink",instance="b",dependency="postgres"}', values: 0 1 1 stale 1 1 stale 1 1}
      - {series: 'oncesink_held{job="oncesink",instance="a",dependency="kafka"}', values: 0x8}
      - {series: 'oncesink_lag_seconds{job="oncesink",topic="t",partition="0"}', values: 0+60x20}
      - {series: 'oncesink_lag_seconds{job="oncesink",topic="t",partition="1"}', values: 0x20}
      - {series: 'oncesink_redis_up{job="oncesink",instance="a"}', values: 1 0x20}
    alert_rule_test:
      - alertname: OncesinkHeld
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: oncesink, dependency: postgres}
            exp_annotations: {summary: oncesink is held by postgres.}
      - {alertname: OncesinkLagging, eval_time: 15m, exp_alerts: []}
      - alertname: OncesinkLagging
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, job: oncesink, topic: t}
            exp_annotations: {summary: Records of t have waited 17m 0s.}
      - alertname: OncesinkRedisDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: oncesink}
            exp_annotations: {summary: "oncesink is writing without Redis, more slowly."}

  - name: events alert for an hour, even those before a member's first scrape
    interval: 1m
    input_series:
      - {series: 'up{job="oncesink"}', values: 1x150}
      - {series: 'oncesink_retention_gaps_total{job="oncesink",topic="early"}', values: _x70 1x80}
      - {series: 'oncesink_retention_gaps_total{job="oncesink",topic="late"}', values: 0x70 1x80}
      - {series: 'oncesink_rewinds_total{job="oncesink",topic="early",cause="postgres"}', values: _x70 1x80}
      - {series: 'oncesink_rewinds_total{job="oncesink",topic="late",cause="kafka"}', values: 0x70 1x80}
      - {series: 'oncesink_records_total{job="oncesink",route="early",outcome="rejected"}', values: _x70 3x80}
      - {series: 'oncesink_records_total{job="oncesink",route="late",outcome="rejected"}', values: 0x70 3x80}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 140m, exp_samples: []}
    alert_rule_test:
      - alertname: OncesinkRetentionGap
        eval_time: 75m
        exp_alerts:
          - exp_labels: {severity: critical, job: oncesink, topic: early}
            exp_annotations: {summary: Retention removed records of early before they were read.}
          - exp_labels: {severity: critical, job: oncesink, topic: late}
            exp_annotations: {summary: Retention removed records of late before they were read.}
      - alertname: OncesinkRewound
        eval_time: 75m
        exp_alerts:
          - exp_labels: {severity: warning, job: oncesink, topic: early, cause: postgres}
            exp_annotations: {summary: early is read again because postgres lost data.}
          - exp_labels: {severity: warning, job: oncesink, topic: late, cause: kafka}
            exp_annotations: {summary: late is read again because kafka lost data.}
      - alertname: OncesinkDeadLetters
        eval_time: 75m
        exp_alerts:
          - exp_labels: {severity: warning, job: oncesink, route: early}
            exp_annotations: {summary: Route early has stored dead letters in the last hour.}
          - exp_labels: {severity: warning, job: oncesink, route: late}
            exp_annotations: {summary: Route late has stored dead letters in the last hour.}
