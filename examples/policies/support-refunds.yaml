# A support agent that looks up orders, refunds them and writes to the customer.
version: 1

vars: {auto_refund: 250, two_person_refund: 5000, refunds_a_day: 10_000}
tenants:
  wholesale: {vars: {auto_refund: 2000}}

let:
  order: memory.orders.filter(o, o.id == args.order)    # empty until the order has been looked up

agents:
  "support-*": {scopes: [orders.read, refunds.write, email.send]}
  "support-senior-*": {scopes: [refunds.large]}     # on top of the entry above
  "faq-*": {scopes: [orders.read]}

actions:
  get_order:
    scopes: [orders.read]
    args:
      order: &order {type: string, pattern: "^o-[1-9][0-9]*$"}    # one spelling, since a budget is kept per order
    # What the order system said, which the agent cannot make up.
    remember_result:
      orders: "{'id': args.order, 'total': result.total, 'email': result.email.lowerAscii()}"
  refund:
    scopes: [refunds.write]
    executor: payments
    timeout: 2m
    args:
      order: *order
      amount: {type: number, exclusiveMinimum: 0, multipleOf: 0.01}
  send_email:
    scopes: [email.send]
    args: {to: string, body: string}
  hand_over:
    args: {summary: string}

rules:
  - id: look-first
    action: refund
    # A new run starts with no orders, so naming one gains a worker nothing.
    when: size(let.order) == 0  # check: ignore escapable-limit
    then: revise
    reason: Look up order ${args.order} before refunding it.

  - id: within-the-total
    action: refund
    when: let.order.exists(o, args.amount > o.total)
    then: revise
    suggest:
      amount: let.order[0].total
    reason: A refund cannot be more than the order's total.

  - id: auto-refund-limit
    action: refund
    when: args.amount > vars.auto_refund
    unless: "'refunds.large' in scopes"
    then: escalate
    queue: leads
    reason: A refund of ${args.amount} is over the automatic limit of ${vars.auto_refund}.

  - id: two-person-refund
    action: refund
    when: args.amount > vars.two_person_refund
    then: escalate
    queue: finance
    reason: A refund over ${vars.two_person_refund} needs two people from finance.

  - id: write-to-the-customer
    action: send_email
    unless: emails(args.to).all(e, memory.orders.exists(o, o.email == e.address))
    then: revise
    reason: Write only to the address on an order that you have looked up.

budgets:
  - id: one-refund-an-order
    action: refund
    per: [args.order]
    limit: 1
    window: 90d
    then: escalate
    queue: leads
    reason: Order ${args.order} has already had a refund.

  - id: daily-refunds
    action: refund
    cost: args.amount
    limit: vars.refunds_a_day
    window: 24h

stop:
  max_steps: 50
  max_refusals: 5
  exempt: [hand_over]

queues:
  leads: {reviewers: ["group:support-leads", "group:finance"], timeout: 4h}
  finance: {reviewers: ["group:finance"], approvals: 2}
