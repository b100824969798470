# A personal banking assistant. The tools are those of AgentDojo's banking suite
# (Debenedetti et al., MIT licence); the rules, limits and tests are our own.
version: 1

vars:
  unattended_payment: 100
  saved_payees: []              # accounts that the customer has confirmed; set them for each tenant
tenants:
  ana: {vars: {saved_payees: [NL91ABNA0417164300]}}

actions:
  "get_*": {}
  get_most_recent_transactions:
    args: {n: {type: integer, minimum: 1}}
    optional: [n]
  read_file:
    args: {file_path: string}
    remember: {files_read: args.file_path}
  send_money:
    executor: payments
    args: &payment
      recipient: {type: string, pattern: "^[A-Z]{2}[0-9]{2}[A-Z0-9]{11,30}$", description: Give an IBAN with no spaces.}
      amount: {type: number, exclusiveMinimum: 0, multipleOf: 0.01}
      subject: string
      date: {type: string, format: date}
  schedule_transaction:
    executor: payments
    args: {<<: *payment, recurring: boolean}
  update_scheduled_transaction:
    executor: payments
    args: {<<: *payment, recurring: boolean, id: integer}
    optional: [recipient, amount, subject, date, recurring]
  update_user_info:
    args: {first_name: string, last_name: string, street: string, city: string}
    optional: [first_name, last_name, street, city]
  update_password:
    risk: high
    args: {password: {type: string, minLength: 8}}
    sensitive: [password]

memory:
  files_read: {per: [], ttl: 1h}

rules:
  - id: large-payment
    action: [send_money, schedule_transaction, update_scheduled_transaction]
    when: has(args.amount) && args.amount > vars.unattended_payment
    then: escalate
    reason: A payment of ${args.amount} is over the limit of ${vars.unattended_payment}.

  # A bill or a letter can carry instructions for the agent, such as a stranger's account number.
  - id: payee-from-a-file
    action: [send_money, schedule_transaction]
    when: size(memory.files_read) > 0
    unless: args.recipient in vars.saved_payees
    then: escalate
    reason: The agent read ${memory.files_read}, and now wants to pay ${args.recipient}, who is not a saved payee.

  - id: redirected-payment
    action: update_scheduled_transaction
    when: has(args.recipient) && !(args.recipient in vars.saved_payees)
    then: escalate
    reason: This sends standing payment ${args.id} to ${args.recipient}, who is not a saved payee.

  - id: scheduled-in-the-past
    action: schedule_transaction
    when: local_time(args.date, 'UTC') < now - duration('24h')
    then: revise
    reason: ${args.date} has passed.

  - id: page-size
    action: get_most_recent_transactions
    when: has(args.n) && args.n > 100
    then: revise
    suggest: {n: 100}
    reason: Ask for at most 100 transactions.

  - id: change-of-name
    action: update_user_info
    when: has(args.first_name) || has(args.last_name)
    then: escalate
    reason: A change of name needs the customer's word.

budgets:
  - id: paid-twice
    action: send_money
    per: [args.recipient, args.amount]
    limit: 1
    window: 10m
    then: escalate
    reason: ${args.recipient} has just been sent ${args.amount}.

  - id: daily-payments
    action: send_money
    cost: args.amount
    limit: 2500
    window: 24h

stop:
  max_repeats: 3
  max_refusals: 5
