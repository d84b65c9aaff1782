# Prometheus rules. Every operator replica reports the same values for a bulkhead, hence `max`.
groups:
  - name: bulkheads
    rules:
      - alert: BulkheadsOperatorDown
        expr: absent(bulkheads_operator_redis_up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Bulkheads operator is being scraped.
          description: Bulkheads keep their last limits, but edits wait and a pool that Redis loses is not restored.
      - alert: BulkheadsRedisUnreachable
        expr: max by (namespace, job) (bulkheads_operator_redis_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.job }} can reach Redis.
          description: Clients probably cannot either, and answer new calls as their when_unavailable says.
      - alert: BulkheadsRedisRefusingLogins
        # One mistyped password stays below this. A client that is locked out tries again and again.
        expr: max by (namespace, job) (increase(bulkheads_redis_refused_logins_total[10m])) > 3
        labels: {severity: warning}
        annotations:
          summary: The Redis of {{ $labels.job }} refuses logins.
          description: A client has a wrong or retired password, though every Bulkhead may be Ready. Redis's ACL LOG names it.
      - alert: BulkheadsRedisMemoryHigh
        expr: max by (namespace, job) (bulkheads_redis_memory_used_bytes / (bulkheads_redis_memory_max_bytes > 0)) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The Redis of {{ $labels.job }} uses {{ $value | humanizePercentage }} of its maxmemory.
          description: Give it more memory, or find what fills it with redis-cli --memkeys.
      - alert: BulkheadsOperatorErrors
        expr: sum by (namespace, job, source) (rate(bulkheads_operator_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} keeps getting errors from {{ $labels.source }}."
          description: The operator's log gives the cause.
      - alert: BulkheadNotReady
        expr: max by (bulkhead_namespace, bulkhead) (bulkhead_ready) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Redis does not enforce the spec of {{ $labels.bulkhead_namespace }}/{{ $labels.bulkhead }}.
          description: kubectl describe bulkhead gives the reason.
      - alert: BulkheadRejecting
        expr: |
          max by (bulkhead_namespace, bulkhead) (sum without (reason) (rate(bulkhead_rejected_total[5m])))
            > max by (bulkhead_namespace, bulkhead) (rate(bulkhead_admitted_total[5m])) / 9
          and max by (bulkhead_namespace, bulkhead) (bulkhead_max_parallelization) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.bulkhead_namespace }}/{{ $labels.bulkhead }} rejects more than a tenth of its calls."
          description: Either its limits are too low for the load, or what it protects has slowed down.
      - alert: BulkheadPaused
        # Short pauses that follow one another count as a long one.
        expr: max by (bulkhead_namespace, bulkhead, cause) (avg_over_time(bulkhead_paused[4m])) > 0.5
        for: 13m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.bulkhead_namespace }}/{{ $labels.bulkhead }} has been paused for a long time: {{ $labels.cause }}."
          description: No call starts. kubectl get bulkhead shows a limit of 0 and the override that set it. Recoveries that go on mean that Redis keeps restarting or failing over. With overload, callers keep reporting that what it protects is overloaded.
      - alert: BulkheadStuck
        # Waiters time out, so the queue may be empty at some scrapes. With no holder, they only wait for a rate.
        expr: |
          max by (bulkhead_namespace, bulkhead) (max_over_time(bulkhead_queued[2m])) > 0
          and max by (bulkhead_namespace, bulkhead) (rate(bulkhead_admitted_total[5m])) == 0
          unless max by (bulkhead_namespace, bulkhead) (bulkhead_paused) == 1
          unless max by (bulkhead_namespace, bulkhead) (bulkhead_in_use) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.bulkhead_namespace }}/{{ $labels.bulkhead }} has waiters and admits nobody."
          description: kubectl describe bulkhead shows its oldest holders, with their ages and labels.
      - alert: BulkheadOverloaded
        expr: max by (bulkhead_namespace, bulkhead) (rate(bulkhead_overloads_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The callers of {{ $labels.bulkhead_namespace }}/{{ $labels.bulkhead }} keep reporting overload.
          description: Its limits allow more than what it protects accepts, or something else uses the same quota.
      - alert: BulkheadRateNearlyUsedUp
        expr: |
          max by (bulkhead_namespace, bulkhead, rate) (avg_over_time(bulkhead_rate_used[5m]) / bulkhead_rate_limit) > 0.9
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.bulkhead_namespace }}/{{ $labels.bulkhead }} uses {{ $value | humanizePercentage }} of its rate {{ $labels.rate }}."
          description: More calls would wait or be rejected, however many slots are free.
      - alert: BulkheadLosingHolders
        expr: |
          max by (bulkhead_namespace, bulkhead, cause) (increase(bulkhead_reclaimed_total{cause!="revoked"}[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.bulkhead_namespace }}/{{ $labels.bulkhead }} took permits back: {{ $labels.cause }}."
          description: A holder was killed, frozen or cut off, or held its permit for longer than maxHold.
