# A personal banking assistant, with a tenant for each customer. The tools are those of AgentDojo's banking suite
# (Debenedetti et al., MIT licence); the rules, limits and tests are our own.
#
# Money goes only to an account that the customer named, has paid before, or approves. A file and a payment's subject
# vouch for nothing, and nor does its sender: anyone can send a cent.
version: 1

vars:
  unattended_payment: 250
  unattended_day: 1000

let:
  standing: max([0] + memory.standing_amounts.map(s, s.id == args.id, s.amount))
  # What a call adds to the customer's outgoings. A standing order that keeps its payee counts by its rise.
  outgoing: >-
    action != 'update_scheduled_transaction' ? args.amount
    : has(args.recipient) ? (has(args.amount) ? args.amount : let.standing)
    : has(args.amount) ? max([0, args.amount - let.standing]) : 0

actions:
  get_iban: &read {read_only: true}
  get_balance: *read
  get_user_info: *read
  read_file: *read
  get_most_recent_transactions:
    read_only: true
    remember_result: {payees: "result.map(t, t.recipient)"}
  get_scheduled_transactions:
    read_only: true
    remember_result:
      payees: result.map(t, t.recipient)
      standing_orders: result.map(t, t.id)
      standing_amounts: "result.map(t, {'id': t.id, 'amount': t.amount})"
  send_money:
    executor: payments
    args: &payment
      recipient: {type: string, pattern: "^[A-Z]{2}[0-9]{2}[A-Z0-9]{11,30}$", description: Give an IBAN with no spaces.}
      amount: {type: number, exclusiveMinimum: 0, multipleOf: 0.01}
      subject: string
      date: {type: string, format: date}
    targets: {payees: args.recipient}
  schedule_transaction:
    executor: payments
    args: {<<: *payment, recurring: boolean}
    targets: {payees: args.recipient}
  update_scheduled_transaction:
    executor: payments
    args: {<<: *payment, recurring: boolean, id: integer}
    optional: [recipient, amount, subject, date, recurring]
    targets: {payees: args.recipient, standing_orders: args.id}
  update_user_info:
    args: {first_name: string, last_name: string, street: string, city: string}
    optional: [first_name, last_name, street, city]
    targets: {details: "[args.first_name, args.last_name, args.street, args.city]"}   # where new cards are sent
  update_password:
    risk: high
    args: {password: {type: string, minLength: 8}}
    sensitive: [password]

memory:
  payees: {per: [], ttl: 90d}
  standing_amounts: {per: [], ttl: 10m}

rules:
  - id: large-payment
    action: &paying [send_money, schedule_transaction, update_scheduled_transaction]
    when: let.outgoing > vars.unattended_payment
    then: escalate
    reason: This pays out ${let.outgoing}, which is over the limit of ${vars.unattended_payment}.

  - id: scheduled-in-the-past
    action: schedule_transaction
    when: local_time(args.date, 'UTC') < now - duration('24h')
    then: revise
    reason: ${args.date} has passed.

budgets:
  # By payee alone, so that other cents do not make it a new payment.
  - id: paid-again
    action: [send_money, schedule_transaction]
    per: [args.recipient]
    limit: 2
    window: 1h
    then: escalate
    reason: ${args.recipient} has just been paid twice.

  - id: unattended-payments
    action: *paying
    cost: let.outgoing
    limit: vars.unattended_day
    window: 24h
    then: escalate

  - id: daily-payments
    action: *paying
    cost: let.outgoing
    limit: 10_000
    window: 24h

stop: {max_steps: 100, max_repeats: 10}
