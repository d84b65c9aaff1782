# promtool test rules tests/chart/alerts_test.yaml
# Each test lists all the alerts that fire, so it also shows that the others are quiet. A sample is a minute.
rule_files: [../../charts/bulkheads/files/alerts.yaml]
tests:
  - name: a healthy installation, with a full bulkhead, an idle one, and a Redis without maxmemory
    interval: 1m
    input_series:
      - &up {series: 'bulkheads_operator_redis_up{job="operator"}', values: 1x40}
      - {series: 'bulkheads_operator_errors_total{job="operator", source="redis"}', values: 0x5 2x35}
      - {series: 'bulkheads_redis_refused_logins_total{job="operator"}', values: 0x15 1x25}
      - {series: 'bulkheads_redis_memory_used_bytes{job="operator"}', values: 79x40}
      - {series: 'bulkheads_redis_memory_max_bytes{job="operator"}', values: 100x40}
      - {series: 'bulkheads_redis_memory_used_bytes{job="unbounded"}', values: 79x40}
      - {series: 'bulkheads_redis_memory_max_bytes{job="unbounded"}', values: 0x40}
      - {series: 'bulkhead_ready{bulkhead="full"}', values: 1x40}
      - {series: 'bulkhead_max_parallelization{bulkhead="full"}', values: 5x40}
      - {series: 'bulkhead_queued{bulkhead="full"}', values: 20x40}
      - {series: 'bulkhead_admitted_total{bulkhead="full"}', values: 0+100x40}
      - {series: 'bulkhead_rejected_total{bulkhead="full", reason="full"}', values: 0+5x40}
      - {series: 'bulkhead_reclaimed_total{bulkhead="full", cause="revoked"}', values: 0+1x40}
      - {series: 'bulkhead_paused{bulkhead="full", cause="recovery"}', values: 0x10 1 0x29}
      - {series: 'bulkhead_paused{bulkhead="full", cause="zero_limit"}', values: 0x15 1x9 0x15}
      - {series: 'bulkhead_overloads_total{bulkhead="full"}', values: 0x10 3x29}
      - {series: 'bulkhead_rate_limit{bulkhead="full", rate="tokens"}', values: 100x40}
      - {series: 'bulkhead_rate_used{bulkhead="full", rate="tokens"}', values: 85x10 100x9 85x19}
      - {series: 'bulkhead_queued{bulkhead="idle"}', values: 0x10 1 0x29}
      - {series: 'bulkhead_admitted_total{bulkhead="idle"}', values: 7x40}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[40m])', eval_time: 40m, exp_samples: []}

  - name: clients are locked out, as two replicas count it
    interval: 1m
    input_series:
      - *up
      - {series: 'bulkheads_redis_refused_logins_total{job="operator", pod="a"}', values: 0x10 30+30x10}
      - {series: 'bulkheads_redis_refused_logins_total{job="operator", pod="b"}', values: 9x10 39+30x10}
    promql_expr_test:
      - {expr: &firing 'sum without (alertstate, severity) (ALERTS{alertstate="firing"})', eval_time: 10m}
      - expr: *firing
        eval_time: 11m
        exp_samples: [{labels: '{alertname="BulkheadsRedisRefusingLogins", job="operator"}', value: 1}]

  - name: Redis fills up
    interval: 1m
    input_series:
      - *up
      - {series: 'bulkheads_redis_memory_used_bytes{job="operator"}', values: 10x9 85x10}
      - {series: 'bulkheads_redis_memory_max_bytes{job="operator"}', values: 100x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
    alert_rule_test:
      - alertname: BulkheadsRedisMemoryHigh
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: operator, severity: warning}
            exp_annotations:
              summary: The Redis of operator uses 85% of its maxmemory.
              description: Give it more memory, or find what fills it with redis-cli --memkeys.

  - name: a limit is held at 0, which is not also called stuck or rejecting
    interval: 1m
    input_series:
      - *up
      - {series: 'bulkhead_paused{bulkhead="llm", cause="zero_limit"}', values: 0x9 1x30}
      - {series: 'bulkhead_paused{bulkhead="llm", cause="recovery"}', values: 0x40}
      - {series: 'bulkhead_max_parallelization{bulkhead="llm"}', values: 5x9 0x30}
      - {series: 'bulkhead_queued{bulkhead="llm"}', values: 0x9 20x30}
      - {series: 'bulkhead_admitted_total{bulkhead="llm"}', values: 0+100x9 900x30}
      - {series: 'bulkhead_rejected_total{bulkhead="llm", reason="full"}', values: 0x9 100+100x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 23m}
      - expr: *firing
        eval_time: 25m
        exp_samples: &paused [{labels: '{alertname="BulkheadPaused", bulkhead="llm", cause="zero_limit"}', value: 1}]
      - {expr: *firing, eval_time: 40m, exp_samples: *paused}

  - name: one recovery follows another
    interval: 1m
    input_series:
      - *up
      - {series: 'bulkhead_paused{bulkhead="llm", cause="recovery"}', values: 1x3 0 1x3 0 1x3 0 1x3 0 1x3}
    promql_expr_test:
      - expr: *firing
        eval_time: 19m
        exp_samples: [{labels: '{alertname="BulkheadPaused", bulkhead="llm", cause="recovery"}', value: 1}]

  - name: the holders hang, and the waiters come and time out
    interval: 1m
    input_series:
      - *up
      - {series: 'bulkhead_paused{bulkhead="llm", cause="zero_limit"}', values: 0x30}
      - {series: 'bulkhead_max_parallelization{bulkhead="llm"}', values: 5x30}
      - {series: 'bulkhead_in_use{bulkhead="llm"}', values: 5x30}
      - {series: 'bulkhead_queued{bulkhead="llm"}', values: 0x4 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0}
      - {series: 'bulkhead_admitted_total{bulkhead="llm"}', values: 0+100x5 500x25}
    promql_expr_test:
      - {expr: *firing, eval_time: 18m}
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="BulkheadStuck", bulkhead="llm"}', value: 1}]

  - name: a day's quota is used up, which is not also called stuck
    interval: 1m
    input_series:
      - *up
      - {series: 'bulkhead_rate_limit{bulkhead="llm", rate="tokens"}', values: 100x30}
      - {series: 'bulkhead_rate_used{bulkhead="llm", rate="tokens"}', values: 99x30}
      - {series: 'bulkhead_in_use{bulkhead="llm"}', values: 0x30}
      - {series: 'bulkhead_queued{bulkhead="llm"}', values: 20x30}
      - {series: 'bulkhead_admitted_total{bulkhead="llm"}', values: 500x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="BulkheadRateNearlyUsedUp", bulkhead="llm", rate="tokens"}', value: 1}]

  - name: callers report an overload every minute
    interval: 1m
    input_series:
      - *up
      - {series: 'bulkhead_overloads_total{bulkhead="llm"}', values: 0+1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m}
      - expr: *firing
        eval_time: 17m
        exp_samples: [{labels: '{alertname="BulkheadOverloaded", bulkhead="llm"}', value: 1}]

  - name: a bulkhead rejects a fifth of its calls, and loses a holder
    interval: 1m
    input_series:
      - *up
      - {series: 'bulkhead_max_parallelization{bulkhead="llm"}', values: 5x20}
      - {series: 'bulkhead_admitted_total{bulkhead="llm"}', values: 0+80x20}
      - {series: 'bulkhead_rejected_total{bulkhead="llm", reason="full"}', values: 0+20x20}
      - {series: 'bulkhead_reclaimed_total{bulkhead="llm", cause="lease_expired"}', values: 0x10 1x9}
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="BulkheadRejecting", bulkhead="llm"}', value: 1}
          - {labels: '{alertname="BulkheadLosingHolders", bulkhead="llm", cause="lease_expired"}', value: 1}

  - name: Redis is down, and then the operator is too
    interval: 1m
    input_series:
      - {series: 'bulkheads_operator_redis_up{job="operator"}', values: 0x20 stale}
      - {series: 'bulkheads_operator_errors_total{job="operator", source="redis"}', values: 0+60x20 stale}
      - {series: 'bulkhead_ready{bulkhead="llm"}', values: 0x20 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="BulkheadsRedisUnreachable", job="operator"}', value: 1}
          - {labels: '{alertname="BulkheadsOperatorErrors", job="operator", source="redis"}', value: 1}
          - {labels: '{alertname="BulkheadNotReady", bulkhead="llm"}', value: 1}
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="BulkheadsOperatorDown"}', value: 1}]
