# What your agents may do. A listed action is approved unless something below objects.
# After each change, run `supervisor-stream check` and `supervisor-stream test` on this file.
version: 1
default: block                  # for an action that is not listed
# mode: shadow                  # record what would be refused, and let it through

vars:
  our_domains: [example.com]
  auto_refund: 1000

# Accident 1: reading data without the scope. Scopes come from here, never from the agent.
agents:
  "support-*": {scopes: [orders.read, refunds.write, email.send]}
  "analyst-*": {scopes: [warehouse.read]}

actions:
  get_order:
    scopes: [orders.read]
    args: {order: string}       # a missing, mistyped or undeclared argument goes back to the agent
  send_email:
    scopes: [email.send]
    args: {to: [array, string], cc: [array, string], bcc: [array, string], subject: string, body: string}
    optional: [cc, bcc, subject]
  run_sql:
    scopes: [warehouse.read]
    args: {query: string}
  refund:
    scopes: [refunds.write]
    args:
      customer: string
      amount: {type: number, exclusiveMinimum: 0}

# `when` is a CEL expression. `then` is revise (back to the agent), escalate (to a person) or block.
rules:
  # Accident 2: an email to the wrong audience.
  - id: known-audience
    action: send_email
    when: emails([args.to, args.cc, args.bcc]).exists(e, !(e.domain in vars.our_domains))
    then: revise
    reason: Write only to addresses at ${vars.our_domains}.

  # Accident 3: SQL that changes data. Give the executor a read-only database role as well.
  - id: read-only-sql
    action: run_sql
    unless: sql(args.query, 'postgres').read_only
    then: block
    reason: Only statements that read are allowed.

  # Accident 4: overspending, in one go...
  - id: large-refund
    action: refund
    when: args.amount > vars.auto_refund
    then: escalate              # add `queue: NAME` and a `queues:` section to choose who reviews
    reason: A refund of ${args.amount} is over the automatic limit of ${vars.auto_refund}.

# ...or little by little.
budgets:
  - id: daily-refunds
    action: refund
    cost: args.amount
    limit: 10_000               # for the whole tenant; `per: [agent]` gives each agent its own
    window: 24h

# End a run that has lost its way.
stop:
  max_steps: 100
  max_refusals: 20
