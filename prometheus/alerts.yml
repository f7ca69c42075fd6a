# Alerts for a stormless gateway. docs/runbook.md says what each means and what to do.
groups:
  - name: stormless-upstreams
    rules:
      - record: job_upstream:stormless_failed_calls:ratio_rate2m
        expr: |
          (
            sum by (job, upstream) (rate(stormless_calls_total{result=~"error|gave-up"}[2m]))
              + sum by (job, upstream) (rate(stormless_cut_responses_total[2m]))
          ) / sum by (job, upstream) (rate(stormless_calls_total{result!="cancelled"}[2m]))

      - alert: StormlessUpstreamDown
        expr: job_upstream:stormless_failed_calls:ratio_rate2m > 0.5
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.upstream }} fail"
          description: They get a 5xx, give up, are shed, or have their response cut short. The status page names the cause.

      - alert: StormlessCallsFailing
        expr: job_upstream:stormless_failed_calls:ratio_rate2m > 0.01
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.upstream }} fail"
          description: Clients see errors that retries did not hide. The status page names the cause.

      # Clients that each wait for their answer start no more calls once all of them are stuck.
      - alert: StormlessSlow
        expr: |
          sum by (job, upstream) (rate(stormless_slow_calls_total[2m])) / sum by (job, upstream) (rate(stormless_calls_started_total[2m])) > 0.5
            or sum by (job, upstream) (stormless_stuck_calls) > 0 and sum by (job, upstream) (rate(stormless_calls_total[2m])) == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.upstream }} hangs, or is far slower than usual"
          description: Most calls wait over 2 s, and over four times as long as usual. Look for an overload or a lock.

      - alert: StormlessShedding
        expr: sum by (job, upstream) (rate(stormless_give_ups_total{reason="overloaded"}[2m])) > 0
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: Calls to {{ $labels.upstream }} are being shed
          description: More come than it can take, and the excess gets 503. Add capacity, or find who sends them.

      - alert: StormlessClientsLeaving
        expr: |
          sum by (job, upstream) (rate(stormless_calls_total{result="cancelled"}[2m]))
            / sum by (job, upstream) (rate(stormless_calls_total[2m])) > 0.1
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the clients of {{ $labels.upstream }} leave before an answer"
          description: Their own timeouts end before it answers.

      # A budget allows about 1.1. Below one call a second, its reserve alone can give a high ratio.
      - alert: StormlessAmplificationHigh
        expr: |
          sum by (job, upstream) (rate(stormless_attempts_total[5m]))
            / (sum by (job, upstream) (rate(stormless_calls_started_total[5m])) >= 1)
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

  - name: stormless-gateways
    rules:
      # A target that is named as ours, or that was a gateway of late; or a job whose targets have all gone.
      - alert: StormlessGatewayDown
        expr: |
          up{job=~".*stormless.*"} == 0
            or up == 0 and on (job, instance) last_over_time(stormless_workers[1d])
            or max by (job) (last_over_time(stormless_workers[1h])) unless on (job) up
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: A gateway of {{ $labels.job }} does not answer {{ $labels.instance }}
          description: It has stopped, or Prometheus cannot reach its admin port.

      # The average catches a worker that dies and is replaced again and again.
      - alert: StormlessWorkersMissing
        expr: |
          avg_over_time(stormless_workers[5m]) < 0.9 * stormless_workers_configured
            or stormless_workers < stormless_workers_configured
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Not all workers of {{ $labels.instance }} answer
          description: They keep ending, or are too busy to answer. The log says which.

      - alert: StormlessReloadFailed
        expr: stormless_last_reload_successful == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} runs on an old configuration or certificate"
          description: Its last reload failed, and a restart may fail too. The log and the status page say why.

      - alert: StormlessCertificateExpiring
        expr: stormless_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.file }} on {{ $labels.instance }} expires within a week"
          description: Its renewal has not happened. The gateway loads a new file by itself.

      - alert: StormlessCertificateExpired
        expr: stormless_certificate_expiry_timestamp_seconds - time() < 86400
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.file }} on {{ $labels.instance }} has expired, or will within a day"
          description: Clients refuse an expired certificate. Renew it now.
