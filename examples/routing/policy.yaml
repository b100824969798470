version: 1
vars:
  needs: {refund: refunds.write, bug: logs.read}   # the scope that each kind of task calls for
agents:
  router: {scopes: [tasks.route]}
  billing: {scopes: [refunds.write, personal-data]}
  outsourced-support: {scopes: [logs.read]}
actions:
  hand_over:
    scopes: [tasks.route]
    args: {to: string, kind: {enum: [refund, bug]}, text: string}
rules:
  - id: able-to-do-it
    unless: vars.needs[args.kind] in scopes_of(args.to)
    then: revise
    reason: ${args.to} lacks the scope ${vars.needs[args.kind]}.
  - id: cleared-for-personal-data
    when: size(pii(args.text)) > 0
    unless: "'personal-data' in scopes_of(args.to)"
    then: block
    reason: The task holds personal data (${pii(args.text)}), which ${args.to} may not see.
