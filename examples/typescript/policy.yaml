version: 1
agents:
  support: {}
actions:
  get_order:
    executor: shop
    read_only: true
    args: {order: string}
  refund:
    executor: shop
    args: {order: string, amount: number}
  send_email:
    executor: shop
    args: {to: string, body: string}
    targets: {recipients: args.to}      # an address that the person did not name waits for a review
rules:
  - id: large-refund
    action: refund
    when: args.amount > 500
    then: block
    reason: Refunds over 500 are for the finance team.
