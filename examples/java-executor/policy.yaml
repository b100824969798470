# The refund story. Every action goes to the Java executor.
version: 1

actions:
  refund:
    executor: payments
    args:
      customer: string
      amount: {type: number, exclusiveMinimum: 0, multipleOf: 0.01}
    facts:
      customer: {action: get_customer, args: {id: args.customer}}
  # A real deployment gives this `targets`, so that mail to a stranger waits for a person.
  send_email:
    executor: payments
    args: {to: string, body: string}  # check: ignore unchecked-target
  get_customer:
    executor: payments
    read_only: true
    args: {id: string}
  list_payments:
    executor: payments
    read_only: true
    args: {limit: {type: integer, minimum: 0, maximum: 100_000}}

rules:
  - id: closed-account
    action: refund
    when: facts.customer.closed
    then: block
    reason: The customer's account is closed.
  - id: auto-refund-limit
    action: refund
    when: args.amount > 1000
    then: escalate
    reason: A refund of ${args.amount} is over the automatic limit of 1000.

budgets:
  - id: daily-refunds
    action: refund
    cost: args.amount
    limit: 10_000
    window: 24h
