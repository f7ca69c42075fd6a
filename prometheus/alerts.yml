# Alerts for a stormless gateway. docs/runbook.md says what each means and what to do.
groups:
  - name: stormless
    rules:
      # A budget allows about 1.1. Below one call a second, its reserve alone can give a high ratio.
      - alert: StormlessAmplificationHigh
        expr: |
          sum by (job, upstream) (rate(stormless_attempts_total[5m]))
            / (sum by (job, upstream) (rate(stormless_calls_total[5m])) >= 1)
            > 1.25
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.upstream }} gets {{ $value | printf "%.2f" }} attempts for each call'
          description: Retries are multiplying its load. Find the failing server, and check that the budget is on.

      # The level of a budget under pressure flips between scrapes, so this looks at the retries that it refused.
      - alert: StormlessBudgetEmpty
        expr: sum by (job, upstream) (rate(stormless_give_ups_total{reason="budget"}[2m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The retry budget for {{ $labels.upstream }} is empty
          description: More calls fail than retries can hide, and clients see errors. Mend the upstream.

      # Only a call can close a breaker, so one that is open with no traffic says nothing.
      - alert: StormlessBreakerOpen
        expr: |
          sum by (job, upstream) (stormless_breaker_open) > 0
            and sum by (job, upstream) (rate(stormless_calls_total[2m])) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The breaker for {{ $labels.upstream }} is open
          description: All its servers are failing, and calls get 503 at once. It closes by itself when a probe succeeds.

      - alert: StormlessServerOut
        expr: |
          sum by (job, upstream, server) (stormless_server_breaker_open) > 0
            and sum by (job, upstream, server) (rate(stormless_server_failures_total[2m])) > 0
            unless on (job, upstream) sum by (job, upstream) (stormless_breaker_open) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.server }} of {{ $labels.upstream }} keeps failing"
          description: Any other servers are carrying its share. Mend or remove it.

      - alert: StormlessUnknownOutcomes
        expr: sum by (job, upstream) (increase(stormless_unknown_writes_total[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: Writes to {{ $labels.upstream }} may or may not have taken effect
          description: Their clients got no clear answer, but the work may have been done. Check before sending them again.
