defaults: {agent: support-1}

cases:
  - name: A small refund runs, and only then the email
    steps:
      - &look-up {propose: get_order, args: {order: o-1}}
      - &costs-80 {outcome: succeeded, result: {total: 80, email: Ana@example.com}}
      - propose:
          - {name: refund, args: {order: o-1, amount: 80}}
          - {name: send_email, args: {to: ana@example.com, body: Your refund is on its way.}}
        expect: {verdict: approve, granted: {amount: 80}, budget: {id: daily-refunds, held: 80}}
      - outcome: succeeded
        expect: {granted: {to: ana@example.com}, budget: {id: daily-refunds, spent: 80, held: 0}}
      - outcome: succeeded
        expect: succeeded

  - name: An order is looked up before it is refunded
    propose: refund
    args: {order: o-1, amount: 10}
    expect: {verdict: revise, rule: look-first}

  - name: Too large a refund comes back with the order's total
    steps:
      - *look-up
      - *costs-80
      - propose: refund
        args: {order: o-1, amount: 90}
        expect: {verdict: revise, rule: within-the-total, suggestion: {amount: 80}}

  - name: Mail to anyone but the customer comes back
    steps:
      - *look-up
      - *costs-80
      - propose: send_email
        args: {to: "ana@example.com, bo@other.test", body: Hello}
        expect: {verdict: revise, rule: write-to-the-customer}

  - name: A second refund needs a person, unless the first failed
    steps:
      - *look-up
      - *costs-80
      - &refund-20 {propose: refund, args: {order: o-1, amount: 20}}
      - outcome: failed
      - *refund-20
      - <<: *refund-20
        expect: {verdict: escalate, rule: one-refund-an-order}
      - wait: 4h
        expect: {state: blocked, rule: review.timeout}

  - name: A lead lowers a refund
    steps:
      - *look-up
      - &costs-20000 {outcome: succeeded, result: {total: 20000, email: ana@example.com}}
      - propose: refund
        args: {order: o-1, amount: 900}
        expect: {verdict: escalate, rule: auto-refund-limit, queue: leads}
      - review: approve
        expect: {result: refused, reason: not a reviewer}
      - review: approve
        groups: [support-leads]
        edit: {amount: 400}
        expect: {verdict: approve, granted: {amount: 400}}

  - name: A very large refund takes two people, and nobody can pass the day's budget
    agent: support-senior-1
    steps:
      - *look-up
      - *costs-20000
      - propose: refund
        args: {order: o-1, amount: 10000.01}
        expect: {verdict: block, rule: daily-refunds}
      - propose: refund
        args: {order: o-1, amount: 6000}
        expect: {rule: two-person-refund, queue: finance}
      - {review: approve, by: ana, groups: [finance], expect: escalated}
      - {review: approve, by: ana, groups: [finance], expect: refused}
      - {review: approve, by: bo, groups: [finance], expect: approved}

  - name: The wholesale tenant has a higher automatic limit
    tenant: wholesale
    steps:
      - *look-up
      - *costs-20000
      - {propose: refund, args: {order: o-1, amount: 2000}, expect: approve}

  - name: A run that keeps being refused is stopped, and can still hand over
    steps:
      - {<<: *refund-20, repeat: 5, expect: revise}
      - {<<: *refund-20, expect: {verdict: block, rule: stop.max_refusals}}
      - {<<: *look-up, expect: block}
      - {propose: hand_over, args: {summary: I am stuck.}, expect: approve}
      - resume: {run: run}
      - {<<: *look-up, expect: approve}

  - name: The FAQ agent cannot refund
    agent: faq-1
    propose: refund
    args: {order: o-1, amount: 10}
    expect: {verdict: block, rule: action.scopes}
