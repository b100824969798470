version: 1
actions:
  refund: {args: {customer: string, amount: {type: number, exclusiveMinimum: 0}}}
rules:
  - id: auto-refund-limit
    action: refund
    when: args.amount > 1000
    then: escalate
    reason: A refund of ${args.amount} USD is over the automatic limit of 1000.
