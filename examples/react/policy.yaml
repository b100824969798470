version: 1
actions:
  find_order: {args: {order: string}}
  refund: {args: {order: string, amount: {type: number, exclusiveMinimum: 0}}}
budgets:
  # `revise` sends the agent what still fits, since the cost is one argument.
  - {id: per-order, action: refund, cost: args.amount, per: [args.order], limit: 100, window: 30d, then: revise}
stop: {max_steps: 10, max_repeats: 2}
