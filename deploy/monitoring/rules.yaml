# Every server reports the whole installation, so each rule takes `max` over them before any `sum`.
# Test with: promtool test rules rules.test.yaml
groups:
  - name: bizbuddy
    rules:
      - alert: BizBuddyAgentFailing
        # A fallback's answer counts as an error. A rejection or a cancellation doesn't count at all.
        expr: |
          (
              max by (job, agent) (increase(bizbuddy_runs_total{status="failed"}[5m]))
            + max by (job, agent) (increase(bizbuddy_degraded_runs_total[5m]))
          ) / (
            sum by (job, agent) (
              max by (job, agent, status) (increase(bizbuddy_runs_total{status=~"completed|failed"}[5m]))
            ) >= 10
          ) > 0.1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the runs of {{ $labels.agent }} fail or fall back."
          runbook: docs/how-to/monitor.md#bizbuddyagentfailing

      - alert: BizBuddyRunsNotMoving
        expr: |
          max by (job) (bizbuddy_queue_age_seconds) > 60
          or max by (job) (bizbuddy_workers) == 0
          or max by (job) (up{job=~"bizbuddy.*"}) == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: Runs wait over a minute for a worker, no worker is alive, or no server answers.
          runbook: docs/how-to/monitor.md#bizbuddyrunsnotmoving

      - alert: BizBuddyRunsNeedAttention
        expr: max by (job, reason) (bizbuddy_runs_needing_attention) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Runs that wait for an operator ({{ $labels.reason }}): {{ $value }}."
          runbook: docs/how-to/monitor.md#bizbuddyrunsneedattention
