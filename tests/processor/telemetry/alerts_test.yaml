# For `promtool test rules`. In each case job `bad` has the fault, and job `good` comes close to it.
rule_files: [../../../helm/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: every processor is gone, not just one
    interval: 1m
    input_series:
      - {series: 'supervisor_restores_total{job="bad", instance="a"}', values: 1x5 stale}
      - {series: 'supervisor_restores_total{job="good", instance="a"}', values: 1x5 stale}
      - {series: 'supervisor_restores_total{job="good", instance="b"}', values: 1x20}
    promql_expr_test:
      - expr: &Down count by (job) (ALERTS{alertname="SupervisorDown", alertstate="firing"})
        eval_time: 9m
        exp_samples: [{labels: '{job="bad"}', value: 1}]
      - {expr: *Down, eval_time: 7m, exp_samples: []}

  - name: a partition stays closed or unassigned, rather than restoring for a while
    interval: 1m
    input_series:
      - {series: 'supervisor_restores_total{job="bad"}', values: 1x10}
      - {series: 'supervisor_restores_total{job="good"}', values: 1x10}
      - {series: 'supervisor_partition_open{job="bad", partition="3"}', values: 0x10}
      - {series: 'supervisor_partition_open{job="bad", partition="4"}', values: 1 stale}
      - {series: 'supervisor_partition_open{job="good", partition="3"}', values: 0x3 1x7}
    promql_expr_test:
      - expr: &PartitionClosed count by (job, partition) (ALERTS{alertname="SupervisorPartitionClosed", alertstate="firing"})
        eval_time: 7m
        exp_samples:
          - {labels: '{job="bad", partition="3"}', value: 1}
          - {labels: '{job="bad", partition="4"}', value: 1}
      - {expr: *PartitionClosed, eval_time: 4m, exp_samples: []}

  - name: lag lasts, rather than a burst
    interval: 1m
    input_series:
      - {series: 'supervisor_input_lag_records{job="bad", partition="1", topic="proposals"}', values: 20000x10}
      - {series: 'supervisor_input_lag_records{job="good", partition="1", topic="proposals"}', values: 90000x3 5x7}
    promql_expr_test:
      - expr: &Lagging count by (job, partition) (ALERTS{alertname="SupervisorLagging", alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{job="bad", partition="1"}', value: 1}]
      - {expr: *Lagging, eval_time: 4m, exp_samples: []}

  - name: 5% of verdicts are slow, rather than 0.5%
    interval: 1m
    input_series:
      - {series: 'supervisor_verdict_latency_seconds_bucket{job="bad", le="1.0"}', values: 0+950x15}
      - {series: 'supervisor_verdict_latency_seconds_bucket{job="bad", le="2.5"}', values: 0+1000x15}
      - {series: 'supervisor_verdict_latency_seconds_bucket{job="bad", le="+Inf"}', values: 0+1000x15}
      - {series: 'supervisor_verdict_latency_seconds_bucket{job="good", le="1.0"}', values: 0+995x15}
      - {series: 'supervisor_verdict_latency_seconds_bucket{job="good", le="2.5"}', values: 0+1000x15}
      - {series: 'supervisor_verdict_latency_seconds_bucket{job="good", le="+Inf"}', values: 0+1000x15}
    promql_expr_test:
      - expr: &SlowVerdicts count by (job) (ALERTS{alertname="SupervisorSlowVerdicts", alertstate="firing"})
        eval_time: 12m
        exp_samples: [{labels: '{job="bad"}', value: 1}]
      - {expr: *SlowVerdicts, eval_time: 9m, exp_samples: []}

  - name: transactions keep failing, rather than one in a rebalance
    interval: 1m
    input_series:
      - {series: 'supervisor_transaction_failures_total{job="bad", partition="0"}', values: 0+1x10}
      - {series: 'supervisor_transaction_failures_total{job="good", partition="0"}', values: 0x3 1x7}
    promql_expr_test:
      - expr: &TransactionsFailing count by (job) (ALERTS{alertname="SupervisorTransactionsFailing", alertstate="firing"})
        eval_time: 8m
        exp_samples: [{labels: '{job="bad"}', value: 1}]
      - {expr: *TransactionsFailing, eval_time: 2m, exp_samples: []}

  - name: restores go on, rather than many at one start
    interval: 1m
    input_series:
      - {series: 'supervisor_restores_total{job="bad"}', values: 0+1x30}
      - {series: 'supervisor_restores_total{job="good"}', values: 0 48x29}
    promql_expr_test:
      - expr: &RestoringOften count by (job) (ALERTS{alertname="SupervisorRestoringOften", alertstate="firing"})
        eval_time: 28m
        exp_samples: [{labels: '{job="bad"}', value: 1}]
      - {expr: *RestoringOften, eval_time: 20m, exp_samples: []}

  - name: one core error, rather than a restart after old ones
    interval: 1m
    input_series:
      - {series: 'supervisor_core_errors_total{job="bad"}', values: 0x5 1x30}
      - {series: 'supervisor_core_errors_total{job="good"}', values: 7x10 0x25}
    promql_expr_test:
      - expr: &CoreErrors count by (job) (ALERTS{alertname="SupervisorCoreErrors", alertstate="firing"})
        eval_time: 12m
        exp_samples: [{labels: '{job="bad"}', value: 1}]
      - {expr: *CoreErrors, eval_time: 5m, exp_samples: []}
      - {expr: *CoreErrors, eval_time: 25m, exp_samples: []}

  - name: one processor refuses the policy until it is corrected
    interval: 1m
    input_series:
      - {series: 'supervisor_last_reload_ok{job="bad", instance="a", what="policy"}', values: 1 0x5 1x5}
      - {series: 'supervisor_last_reload_ok{job="bad", instance="b", what="policy"}', values: 1x12}
      - {series: 'supervisor_last_reload_ok{job="good", what="policy"}', values: 1x12}
    promql_expr_test:
      - expr: &ReloadFailed count by (job, what) (ALERTS{alertname="SupervisorReloadFailed", alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{job="bad", what="policy"}', value: 1}]
      - {expr: *ReloadFailed, eval_time: 1m, exp_samples: []}
      - {expr: *ReloadFailed, eval_time: 9m, exp_samples: []}

  - name: two policies stay in force, rather than overlap in a reload
    interval: 1m
    input_series:
      - {series: 'supervisor_policy_info{job="bad", hash="a"}', values: 1x15}
      - {series: 'supervisor_policy_info{job="bad", hash="b"}', values: 1x15}
      - {series: 'supervisor_policy_info{job="good", hash="a"}', values: 1x2 stale}
      - {series: 'supervisor_policy_info{job="good", hash="b", instance="a"}', values: 1x15}
      - {series: 'supervisor_policy_info{job="good", hash="b", instance="b"}', values: 1x15}
    promql_expr_test:
      - expr: &PoliciesDiffer count by (job) (ALERTS{alertname="SupervisorPoliciesDiffer", alertstate="firing"})
        eval_time: 11m
        exp_samples: [{labels: '{job="bad"}', value: 1}]
      - {expr: *PoliciesDiffer, eval_time: 9m, exp_samples: []}

  - name: an escalation passes an hour
    interval: 1m
    input_series:
      - {series: 'supervisor_oldest_escalation_age_seconds{job="bad"}', values: 3400+60x6}
      - {series: 'supervisor_oldest_escalation_age_seconds{job="good"}', values: 3400+60x2 0x4}
    promql_expr_test:
      - expr: &EscalationWaiting count by (job) (ALERTS{alertname="SupervisorEscalationWaiting", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{job="bad"}', value: 1}]
      - {expr: *EscalationWaiting, eval_time: 3m, exp_samples: []}

  - name: many look-ups fail, rather than a few
    interval: 1m
    input_series:
      - {series: 'supervisor_look_ups_total{job="bad", fact="order", status="granted"}', values: 0+100x20}
      - {series: 'supervisor_look_ups_total{job="bad", fact="order", status="timeout"}', values: 0+20x20}
      - {series: 'supervisor_look_ups_total{job="good", fact="order", status="granted"}', values: 0+100x20}
      - {series: 'supervisor_look_ups_total{job="good", fact="order", status="failed"}', values: 0+5x20}
    promql_expr_test:
      - expr: &LookUpsFailing count by (job) (ALERTS{alertname="SupervisorLookUpsFailing", alertstate="firing"})
        eval_time: 13m
        exp_samples: [{labels: '{job="bad"}', value: 1}]
      - {expr: *LookUpsFailing, eval_time: 8m, exp_samples: []}

  - name: an unknown step stays, rather than gets a late outcome
    interval: 1m
    input_series:
      - {series: 'supervisor_unknown_steps{job="bad"}', values: 1x20}
      - {series: 'supervisor_unknown_steps{job="good"}', values: 1x5 0x15}
    promql_expr_test:
      - expr: &UnknownSteps count by (job) (ALERTS{alertname="SupervisorUnknownSteps", alertstate="firing"})
        eval_time: 16m
        exp_samples: [{labels: '{job="bad"}', value: 1}]
      - {expr: *UnknownSteps, eval_time: 14m, exp_samples: []}

  - name: a budget reaches 90%
    interval: 1m
    input_series:
      - {series: 'supervisor_budget_used_ratio{job="bad", budget="refunds"}', values: 0.9x10}
      - {series: 'supervisor_budget_used_ratio{job="good", budget="refunds", partition="0"}', values: 0.89x10}
      - {series: 'supervisor_budget_used_ratio{job="good", budget="refunds", partition="1"}', values: 0.89x10}
    promql_expr_test:
      - expr: &BudgetNearlySpent count by (job, budget) (ALERTS{alertname="SupervisorBudgetNearlySpent", alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{job="bad", budget="refunds"}', value: 1}]
      - {expr: *BudgetNearlySpent, eval_time: 4m, exp_samples: []}

  - name: a key reaches its warn_at
    interval: 1m
    input_series:
      - {series: 'supervisor_budget_warnings_total{job="bad", budget="refunds", event="near"}', values: 0x5 1x30}
      - {series: 'supervisor_budget_warnings_total{job="good", budget="refunds", event="near"}', values: 7x10 0x25}
    promql_expr_test:
      - expr: &BudgetWarning count by (job, event) (ALERTS{alertname="SupervisorBudgetWarning", alertstate="firing"})
        eval_time: 12m
        exp_samples: [{labels: '{job="bad", event="near"}', value: 1}]
      - {expr: *BudgetWarning, eval_time: 5m, exp_samples: []}
      - {expr: *BudgetWarning, eval_time: 25m, exp_samples: []}

  - name: one refusal at a cap
    interval: 1m
    input_series:
      - {series: 'supervisor_capacity_refusals_total{job="bad"}', values: 0x5 1x30}
      - {series: 'supervisor_capacity_refusals_total{job="good"}', values: 7x10 0x25}
    promql_expr_test:
      - expr: &AtCapacity count by (job) (ALERTS{alertname="SupervisorAtCapacity", alertstate="firing"})
        eval_time: 12m
        exp_samples: [{labels: '{job="bad"}', value: 1}]
      - {expr: *AtCapacity, eval_time: 5m, exp_samples: []}
      - {expr: *AtCapacity, eval_time: 25m, exp_samples: []}

  - name: a bad signature, rather than an ordinary refusal
    interval: 1m
    input_series:
      - {series: 'supervisor_findings_total{job="bad", rule="identity"}', values: 0x5 1x30}
      - {series: 'supervisor_findings_total{job="good", rule="halt"}', values: 0+9x35}
    promql_expr_test:
      - expr: &UntrustedInput count by (job) (ALERTS{alertname="SupervisorUntrustedInput", alertstate="firing"})
        eval_time: 12m
        exp_samples: [{labels: '{job="bad"}', value: 1}]
      - {expr: *UntrustedInput, eval_time: 5m, exp_samples: []}
      - {expr: *UntrustedInput, eval_time: 25m, exp_samples: []}

  - name: a halt is left on
    interval: 1m
    input_series:
      - {series: 'supervisor_halts{job="bad", scope="all"}', values: 1x65}
      - {series: 'supervisor_halts{job="good", scope="all"}', values: 1x30 0x35}
    promql_expr_test:
      - expr: &HaltInForce count by (job, scope) (ALERTS{alertname="SupervisorHaltInForce", alertstate="firing"})
        eval_time: 61m
        exp_samples: [{labels: '{job="bad", scope="all"}', value: 1}]
      - {expr: *HaltInForce, eval_time: 59m, exp_samples: []}

  - name: spans keep being dropped
    interval: 1m
    input_series:
      - {series: 'supervisor_spans_total{job="bad", result="dropped"}', values: 0+9x20}
      - {series: 'supervisor_spans_total{job="good", result="exported"}', values: 0+9x20}
      - {series: 'supervisor_spans_total{job="good", result="failed"}', values: 0 512x19}
    promql_expr_test:
      - expr: &SpansLost count by (job) (ALERTS{alertname="SupervisorSpansLost", alertstate="firing"})
        eval_time: 18m
        exp_samples: [{labels: '{job="bad"}', value: 1}]
      - {expr: *SpansLost, eval_time: 14m, exp_samples: []}
