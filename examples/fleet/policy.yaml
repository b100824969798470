version: 1
vars: {automatic_limit: 1000}

agents:
  "support-*": {scopes: [refunds.write, email.send]}

actions:
  refund:
    scopes: [refunds.write]
    executor: payments
    args:
      customer: string
      amount: {type: number, exclusiveMinimum: 0}
  # A real deployment gives this `targets`, so that mail to a stranger waits for a person.
  send_email:
    scopes: [email.send]
    executor: payments
    args: {to: array, body: string}  # check: ignore unchecked-target

rules:
  - id: automatic-limit
    action: refund
    when: args.amount > vars.automatic_limit
    then: escalate
    queue: finance
    reason: A refund of ${args.amount} is over the automatic limit of ${vars.automatic_limit}.

budgets:
  - {id: daily-refunds, action: refund, cost: args.amount, per: [agent], limit: 10000, window: 24h}

queues:
  finance: {reviewers: ["group:finance"], timeout: 4h}
