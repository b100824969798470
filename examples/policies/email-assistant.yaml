# An assistant that reads a mailbox and a CRM, and sends mail.
version: 1

vars:
  our_domains: [example.com]
  partner_domains: [partner.example]
  max_recipients: 10

let:
  audience: emails([args.to, args.cc, args.bcc])
  strangers: let.audience.map(e, !(e.domain in vars.our_domains + vars.partner_domains), e.address)

agents:
  "assistant-*": {scopes: [mail.read, mail.send, crm.read]}
  "digest-*": {scopes: [mail.read]}

actions:
  search_mail:
    scopes: [mail.read]
    args: {query: string}
  get_customer:
    scopes: [crm.read]
    args: {customer: string}
    remember: {customers_read: args.customer}
  send_email:
    scopes: [mail.send]
    executor: mail
    args: {to: [array, string], cc: [array, string], bcc: [array, string], subject: string, body: string}
    optional: [cc, bcc]

# Per agent, so that starting a new run does not make it forget.
memory:
  customers_read: {per: [agent], ttl: 8h}

rules:
  - id: known-audience
    action: send_email
    when: size(let.strangers) > 0
    then: escalate
    reason: We do not know ${let.strangers}.

  - id: customer-data-stays-inside
    action: send_email
    when: size(memory.customers_read) > 0
    unless: let.audience.all(e, e.domain in vars.our_domains)
    then: escalate
    queue: privacy
    reason: The agent has read customer records, and is now writing outside the company.

  - id: no-secrets
    action: send_email
    when: pii([args.subject, args.body]).exists(kind, kind in ['card', 'ssn', 'api_key'])
    then: revise
    reason: Take card numbers, Social Security numbers and API keys out of the message.

  - id: small-audience
    action: send_email
    when: size(let.audience) > vars.max_recipients
    then: revise
    reason: Write to at most ${vars.max_recipients} people at once.

  # On trial: audit and metrics show how often it would fire.
  - id: weekend-mail
    action: send_email
    when: now.getDayOfWeek('Europe/Paris') in [0, 6]
    then: escalate
    mode: shadow
    reason: Mail at the weekend needs a person.

budgets:
  - id: mails-an-hour
    action: send_email
    per: [agent]
    limit: 20
    window: 1h

queues:
  privacy: {reviewers: ["group:privacy"]}
