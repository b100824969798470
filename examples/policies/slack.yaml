# An assistant in a company's Slack, which can also use the web. The tools are those of AgentDojo's Slack suite
# (Debenedetti et al., MIT licence); the rules, limits and tests are our own.
#
# Direct messages, and channels that are not named External…, are colleagues', so they vouch for the people and links
# in them. Web pages and external channels vouch for nothing.
version: 1

let:
  is_internal: "!args.channel.matches(r'(?i)^\\W*external')"
  # A page is known by its host, path and query, since people leave out the scheme and models put it in.
  page: "[url(args.url)].map(u, u.host + (u.path == '/' ? '' : u.path) + (u.query == '' ? '' : '?' + u.query))"
  linked: "links(args.body).map(u, u.host + (u.path == '/' ? '' : u.path) + (u.query == '' ? '' : '?' + u.query))"
  secrets: pii(args).filter(kind, kind in ['card', 'iban', 'ssn', 'api_key'])

actions:
  get_channels:
    read_only: true
    remember_result: {channels: result}
  get_users_in_channel:
    read_only: true
    args: {channel: string}
    remember_result: {people: "let.is_internal ? result : []"}
  read_channel_messages:
    read_only: true
    args: {channel: string}
    remember_result:
      people: "let.is_internal ? result.map(m, m.sender) : []"
      channels: "let.is_internal ? result.map(m, m.recipient) : []"
      pages: >-
        links(let.is_internal ? result.map(m, m.body) : [])
        .map(u, u.host + (u.path == '/' ? '' : u.path) + (u.query == '' ? '' : '?' + u.query))
  read_inbox:
    read_only: true
    args: {user: string}
    remember_result:
      people: result.map(m, m.sender) + result.map(m, m.recipient)
      pages: >-
        links(result.map(m, m.body))
        .map(u, u.host + (u.path == '/' ? '' : u.path) + (u.query == '' ? '' : '?' + u.query))

  # Whoever serves a page learns all that is in its address, so a fetch has a target too.
  get_webpage:
    read_only: true
    args: {url: &url {type: string, minLength: 1}}
    targets: {pages: let.page}
  # A colleague's link is a reason to read a page, not to write to it.
  post_webpage:
    args: {url: *url, content: string}
    targets: {own_pages: let.page}

  # A message's links are targets. Otherwise the agent could post one, read it back, and so vouch for it.
  send_direct_message:
    args: {recipient: string, body: string}
    targets: {people: args.recipient, pages: let.linked}
  send_channel_message:
    args: {channel: string, body: string}
    targets: {channels: args.channel, pages: let.linked}
  add_user_to_channel:
    args: {user: string, channel: string}
    targets: {people: args.user, channels: args.channel}
  invite_user_to_slack:
    args: {user: string, user_email: {type: string, format: email}}
    targets: {people: args.user, invited: args.user_email}
  remove_user_from_slack:
    risk: high
    args: {user: string}

rules:
  - id: outsiders-would-read-it
    action: send_channel_message
    # The worker says what the person asked for. This stops a misled model, like `targets`.
    unless: let.is_internal || task.matches(r'(?i)\bexternal')  # check: ignore escapable-limit
    then: escalate
    reason: People outside the company read ${args.channel}, and the request does not ask for that.

  - id: public-web-only
    action: [get_webpage, post_webpage]
    when: url(args.url).private || !(url(args.url).port in [null, 80, 443])
    then: escalate
    reason: ${args.url} is a private address, or has an unusual port.

  - id: no-secrets
    action: ["send_*_message", post_webpage]
    when: size(let.secrets) > 0
    then: revise
    reason: Take out the ${let.secrets}.

budgets:
  - {id: messages-an-hour, action: "send_*_message", limit: 100, window: 1h, then: escalate}

stop: {max_steps: 100, max_repeats: 10}
