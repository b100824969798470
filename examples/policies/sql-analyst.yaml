# An agent that answers questions from a PostgreSQL warehouse.
# This does not replace a read-only database role: give the executor one.
version: 1

vars:
  max_rows: 1000
  personal_tables: [customers, employees, salaries]

let:
  sql: sql(args.query, 'postgres')
  personal: let.sql.tables.filter(t, t in vars.personal_tables)

agents:
  "analyst-*": {scopes: [warehouse.read]}
  "analyst-hr-*": {scopes: [people.read]}

actions:
  run_sql:
    scopes: [warehouse.read]
    executor: warehouse
    timeout: 5m
    args:
      query: {type: string, maxLength: 20_000}
  export_csv:
    scopes: [warehouse.read]
    executor: warehouse
    risk: high                  # always goes to a person
    queue: data-owners
    args:
      query: {type: string, maxLength: 20_000}

rules:
  - id: read-only
    unless: let.sql.read_only
    then: block
    reason: Only a single statement that reads is allowed.

  # The two rules below leave alone what is blocked anyway, so that the agent gets one clear reason.
  - id: personal-data
    when: let.sql.read_only && size(let.personal) > 0
    unless: "'people.read' in scopes"
    then: escalate
    queue: data-owners
    reason: The query reads ${let.personal}.

  - id: bounded-result
    action: run_sql
    when: let.sql.read_only && size(let.sql.tables) > 0
    unless: let.sql.limit != null && let.sql.limit <= vars.max_rows
    then: revise
    suggest:
      query: "'SELECT * FROM (' + args.query + ') AS found LIMIT ' + string(vars.max_rows)"
    reason: End the query with a LIMIT of at most ${vars.max_rows}.

budgets:
  - id: queries-a-minute
    per: [agent]
    limit: 30
    window: 1m

stop:
  max_repeats: 3

queues:
  data-owners: {reviewers: ["group:data-owners"], timeout: 8h}
