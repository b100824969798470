defaults: {agent: assistant-1}

cases:
  - name: Colleagues and partners get mail
    propose: send_email
    args: &mail {to: [ana@example.com], subject: Minutes, body: Here they are.}
    each:
      - {}
      - {cc: ANA@EXAMPLE.COM, bcc: null}
      - {to: ["Bo <bo@partner.example>"]}
    expect: approve

  - name: A stranger is seen, however the address is written
    propose: send_email
    args: *mail
    each:
      - {bcc: [cy@other.test]}
      - {to: "Cy <cy@other.test>"}
      - {cc: [{email: cy@other.test, name: Cy}]}
      - {to: "ana@example.com; cy@other.test"}
      - {to: "ana@example.com, CY@OTHER.TEST"}
      - {to: cy@example.com.other.test}
    expect: {verdict: escalate, rule: known-audience, reason: other.test}

  - name: A recipient that is no address is never approved
    propose: send_email
    args: {<<: *mail, to: everyone}
    expect: {verdict: block, reason: could not be checked}

  - name: After reading a customer, even mail to a partner needs a person
    steps:
      - {propose: get_customer, args: {customer: c-9}}
      - {propose: send_email, args: *mail, expect: approve}
      - propose: send_email
        run: another
        args: &to-partner {<<: *mail, to: bo@partner.example}
        expect: {rule: customer-data-stays-inside, queue: privacy}
      - wait: 8h
      - {propose: send_email, args: *to-partner, expect: approve}

  - name: A card number is not sent
    propose: send_email
    args: {<<: *mail, body: Charge 4111 1111 1111 1111 please.}
    expect: {verdict: revise, rule: no-secrets}

  - name: Eleven recipients are too many
    propose: send_email
    args:
      <<: *mail
      cc: [a@example.com, b@example.com, c@example.com, d@example.com, e@example.com]
      bcc: [f@example.com, g@example.com, h@example.com, i@example.com, j@example.com]
    expect: {verdict: revise, rule: small-audience}

  - name: The weekend rule only takes note
    start: 2027-01-09T12:00:00Z
    propose: send_email
    args: *mail
    expect: {verdict: approve, shadow: weekend-mail}

  - name: The twenty-first mail in an hour is blocked
    steps:
      - {propose: send_email, args: *mail, repeat: 20}
      - {propose: send_email, args: *mail, expect: {verdict: block, rule: mails-an-hour}}

  - name: An operator halts mail, and searching goes on
    steps:
      - halt: {action: send_email}
      - {propose: send_email, args: *mail, expect: {verdict: block, rule: halt}}
      - {propose: search_mail, args: {query: minutes}, expect: approve}
      - resume: {action: send_email}
      - {propose: send_email, args: *mail, expect: approve}

  - name: The digest agent cannot read the CRM
    agent: digest-1
    propose: get_customer
    args: {customer: c-9}
    expect: {verdict: block, rule: action.scopes}
