version: 1
actions:
  search: {args: {query: string}}
budgets:
  # A worker names its own run and branch, so these two restrain an honest orchestrator...
  - {id: per-branch, per: [run, branch], limit: 3, window: 24h}   # check: ignore escapable-limit
  - {id: per-run, per: [run], limit: 7, window: 24h}              # check: ignore escapable-limit
  # ...and this one holds even against one that lies.
  - {id: per-agent, per: [agent], limit: 1000, window: 24h}
