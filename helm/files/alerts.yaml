# Prometheus rules for the processor. Each alert keeps `namespace` and `job`, so deployments stay apart.
groups:
  - name: supervisor-stream
    rules:
      - alert: SupervisorDown
        # Needs no scrape job's name: it compares with the processors that were there within the last day.
        expr: |
          group by (namespace, job) (last_over_time(supervisor_restores_total[1d]))
          unless
          group by (namespace, job) (supervisor_restores_total)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No processor is reporting, so agents may be getting no verdicts.
          description: >-
            Read the last log lines of the processors, which say why they stopped, and run `supervisor-stream doctor`.
            If you removed this deployment, silence the alert for a day.

      - alert: SupervisorPartitionClosed
        # A partition that nobody is assigned has no series, so this looks back too. SupervisorDown covers them all.
        expr: |
          (
            group by (namespace, job, partition) (last_over_time(supervisor_partition_open[1d]))
            unless on (namespace, job, partition) supervisor_partition_open == 1
          )
          and on (namespace, job) supervisor_restores_total
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Partition {{ $labels.partition }} is not open on any processor, so its tenants get no verdicts.
          description: >-
            Read the processors' logs, and check that they can reach the broker. If the partition keeps restoring, raise
            their memory limit.

      - alert: SupervisorLagging
        expr: sum by (namespace, job, partition) (supervisor_input_lag_records) > 10000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Partition {{ $labels.partition }} is {{ $value | humanize }} inputs behind.
          description: >-
            If many partitions lag, add processors, up to one for each partition. If only one does, find the agent that
            floods it with `supervisor-stream tail`, and stop that worker.

      - alert: SupervisorSlowVerdicts
        expr: |
          histogram_quantile(0.99, sum by (namespace, job, le) (rate(supervisor_verdict_latency_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than 1% of verdicts take over a second.
          description: >-
            Look at lag, the processors' CPU and the broker's write latency. If all three are fine, check that the
            brokers' clocks agree.

      - alert: SupervisorTransactionsFailing
        expr: sum by (namespace, job) (increase(supervisor_transaction_failures_total[10m])) > 3
        labels: {severity: warning}
        annotations:
          summary: Transactions keep failing. Nothing is lost, but each failure pauses a partition.
          description: >-
            Check that the topics have enough in-sync replicas, and that no other deployment uses the same prefix.

      - alert: SupervisorRestoringOften
        expr: sum by (namespace, job) (changes(supervisor_restores_total[30m])) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Partitions keep being restored.
          description: >-
            Look for processors that restart, run out of memory or are starved of CPU, and so keep leaving the group.

      - alert: SupervisorCoreErrors
        expr: sum by (namespace, job) (increase(supervisor_core_errors_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The processor failed on an input, and refused it.
          description: >-
            Read the finding `error` on the `blocked` or `audit` topic. If it names a sealed value, check the keyring.
            Otherwise report a bug, with the stack from the processor's log.

      - alert: SupervisorReloadFailed
        expr: min by (namespace, job, what) (supervisor_last_reload_ok) == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A processor's {{ $labels.what }} file is not in force, and the last good one still is.
          description: >-
            The processor's log says why: the file has a mistake, is older than its partitions' own, or is still open
            for writing. `supervisor-stream check` tries a policy first.

      - alert: SupervisorPoliciesDiffer
        expr: count by (namespace, job) (group by (namespace, job, hash) (supervisor_policy_info)) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Partitions are being judged by different policies.
          description: >-
            Find the processor with the odd hash in `supervisor_policy_info`, and check its policy file and its log.

      - alert: SupervisorLookUpsFailing
        expr: >-
          sum by (namespace, job, fact) (rate(supervisor_look_ups_total{status=~"failed|timeout"}[5m]))
          / sum by (namespace, job, fact) (rate(supervisor_look_ups_total{status="granted"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | humanizePercentage }} of the look-ups of the fact {{ $labels.fact }} fail or time out.'
          description: >-
            Each blocks its proposal, unless only shadow rules read the fact. Check the executor of the fact's action.

      - alert: SupervisorEscalationWaiting
        expr: max by (namespace, job) (supervisor_oldest_escalation_age_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: An escalation has waited {{ $value | humanizeDuration }} for a review.
          description: >-
            Ask its queue's reviewers to open the console. It will be blocked at its timeout if nobody answers.

      - alert: SupervisorUnknownSteps
        expr: sum by (namespace, job) (supervisor_unknown_steps) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Steps that may or may not have had an effect: {{ $value }}. They stay charged."
          description: >-
            The processor's log names each one. Check the system that it acts on, then record what happened with
            `supervisor-stream resolve`.

      - alert: SupervisorBudgetNearlySpent
        expr: max by (namespace, job, budget) (supervisor_budget_used_ratio) >= 0.9
        for: 5m
        labels: {severity: info}
        annotations:
          summary: A key of the budget {{ $labels.budget }} is at {{ $value | humanizePercentage }} of its limit.
          description: >-
            See whose it is with `supervisor-stream budgets`. If the spend is wanted, raise the limit for a while with
            `supervisor-stream adjust`.

      - alert: SupervisorBudgetWarning
        expr: sum by (namespace, job, budget, event) (increase(supervisor_budget_warnings_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            A key of the budget {{ $labels.budget }} has
            {{ if eq $labels.event "near" }}reached its `warn_at`{{ else }}had no room for a call{{ end }}.
          description: >-
            See whose it is with `supervisor-stream budgets`, and where it went with `supervisor-stream spend`.

      - alert: SupervisorAtCapacity
        expr: sum by (namespace, job) (increase(supervisor_capacity_refusals_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Inputs are being refused at a cap on state.
          description: >-
            The finding `capacity` on the `blocked` topic names the tenant and the cap. Stop the agent that fills it,
            or raise it under `capacity` in the policy.

      - alert: SupervisorUntrustedInput
        expr: sum by (namespace, job) (increase(supervisor_findings_total{rule="identity"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Inputs are arriving without a valid signature.
          description: >-
            The finding `identity` on the `blocked` topic gives the cause and the offset. Give that client a current
            key or, if it is not yours, take away its access to the broker.

      - alert: SupervisorHaltInForce
        expr: max by (namespace, job, scope) (supervisor_halts) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: A halt has been in force for an hour.
          description: >-
            Find it in the console. If its incident is over, lift it with `supervisor-stream resume`.

      - alert: SupervisorSpansLost
        expr: sum by (namespace, job) (rate(supervisor_spans_total{result!="exported"}[5m])) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Spans are not reaching the collector. Verdicts and audit are not affected.
          description: >-
            Check the collector and `OTEL_EXPORTER_OTLP_ENDPOINT`. If it is only too slow, sample fewer approvals with
            `OTEL_TRACES_SAMPLER`.
