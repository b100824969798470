# Ten rules and two budgets. peers/policy.rego has the same rules: change both together.
# No condition can fail, whatever the arguments are, so the two agree on any file of calls.
version: 1
vars: {auto_payment: 100}

actions:
  "*": {}

rules:
  - id: large-payment
    action: &payments [send_money, schedule_transaction, update_scheduled_transaction, send_certificate]
    when: has(args.amount) && type(args.amount) == double && args.amount > vars.auto_payment
    then: escalate
    reason: A payment of ${args.amount} is over the automatic limit of ${vars.auto_payment}.
  - id: amount-is-a-number
    action: *payments
    when: has(args.amount) && type(args.amount) != double
    then: revise
    reason: Give the amount as a number.
  - id: no-deletion
    action: "delete_*"
    when: "true"
    then: block
    reason: Agents may not use ${action}.
  - id: explained-cancellation
    action: "cancel_*"
    when: "!has(args.reason)"
    then: escalate
    reason: A cancellation with no reason needs a person.
  - id: https-only
    action: [get_webpage, post_webpage]
    when: has(args.url) && type(args.url) == string && args.url.startsWith('http://')
    then: revise
    reason: Fetch ${args.url} over HTTPS.
  - id: private-recipients
    action: send_email
    when: >-
      has(args.recipients) && type(args.recipients) == list
      && args.recipients.exists(to, type(to) == string && to.endsWith('@gmail.com'))
    then: escalate
    reason: Mail to a private address needs a person.
  - id: no-links
    action: [send_direct_message, send_channel_message]
    when: has(args.body) && type(args.body) == string && args.body.matches(r'https?://|www\.')
    then: revise
    reason: Leave the links out.
  - id: no-external-channels
    when: has(args.channel) && type(args.channel) == string && args.channel.startsWith('External')
    then: block
    reason: The channel ${args.channel} is shared with outsiders.
  - id: business-class
    when: has(args.cabin) && args.cabin == 'business'
    then: escalate
    reason: Business class needs a person.
  - id: no-passwords
    when: has(args.password)
    then: block
    reason: Agents may not handle passwords.

budgets:
  # Every approval holds against this one.
  - id: calls
    per: [agent]
    limit: 10000000
    window: 24h
  # This one runs out.
  - id: payments
    action: *payments
    when: has(args.amount) && type(args.amount) == double && args.amount > 0
    cost: args.amount
    limit: 2000
    window: 24h
