version: 1
vars: {automatic_limit: 1000}

agents:
  "support-*": {scopes: [refunds.write, email.send, reports.read, bills.pay]}

actions:
  read_bill:
    read_only: true
    executor: payments
    args: {name: string}
  pay:
    scopes: [bills.pay]
    executor: payments
    queue: finance
    args: {account: string, amount: {type: number, exclusiveMinimum: 0}}
    targets: {payees: args.account}
  refund:
    scopes: [refunds.write]
    executor: payments
    args:
      customer: string
      amount: {type: number, exclusiveMinimum: 0}
  send_email:
    scopes: [email.send]
    executor: payments
    args: {to: array, cc: array, body: string}
    optional: [cc]
  run_sql:
    scopes: [reports.read]
    executor: payments
    args: {query: string}

rules:
  - id: automatic-limit
    action: refund
    when: args.amount > vars.automatic_limit
    then: escalate
    queue: finance
    reason: Refunds above ${vars.automatic_limit} need a person, and this one is ${args.amount}.
  - id: customers-only
    action: send_email
    when: emails([args.to, args.cc]).exists(e, e.domain != 'example.com')
    then: revise
    suggest: {cc: "[]"}
    reason: Mail may go only to example.com.
  - id: reports-only-read
    action: run_sql
    when: "!sql(args.query, 'postgres').read_only"
    then: block
    reason: This query would change data.

budgets:
  - {id: daily-refunds, action: refund, cost: args.amount, per: [agent], limit: 10000, window: 24h}

queues:
  finance: {reviewers: ["group:finance"]}
