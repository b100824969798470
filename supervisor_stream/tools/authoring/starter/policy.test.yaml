# Cases for the policy of the same name. Each starts from nothing, with a clock that moves only when told.
defaults: {agent: support-1}

cases:
  - name: Support reads an order
    propose: get_order
    args: {order: o-1}
    expect: approve

  - name: An analyst has no scope for orders
    agent: analyst-1
    propose: get_order
    args: {order: o-1}
    expect: {verdict: block, rule: action.scopes}

  - name: An action that is not listed is blocked
    propose: delete_customer
    expect: {verdict: block, rule: action.unknown}

  - name: Mail to a colleague goes out
    propose: send_email
    args: {to: [ana@example.com], body: Hello}
    expect: approve

  - name: An outsider is noticed
    propose: send_email
    args: {to: [ana@example.com], body: Hello}
    each:                       # one case for each of these changes to `args`
      - {to: [bo@other.test]}
      - {bcc: ["Bo <bo@other.test>"]}
      - {cc: [bo@example.com.other.test]}
    expect: {verdict: revise, rule: known-audience}

  - name: A query that reads is approved
    agent: analyst-1
    propose: run_sql
    args: {query: SELECT count(*) FROM orders}
    expect: approve

  - name: A query that writes is blocked
    agent: analyst-1
    propose: run_sql
    each:
      - query: DROP TABLE orders
      - query: WITH gone AS (DELETE FROM orders RETURNING id) SELECT * FROM gone
    expect: {verdict: block, rule: read-only-sql}

  - name: A person lowers a large refund
    steps:
      - propose: refund
        args: {customer: c-9, amount: 5000}
        expect: {verdict: escalate, rule: large-refund}
      - review: approve
        edit: {amount: 800}
        expect: {verdict: approve, granted: {amount: 800}}
      - outcome: succeeded
        expect: {budget: {id: daily-refunds, spent: 800}}

  - name: Small refunds add up, until a day has passed
    steps:
      - propose: refund
        args: {customer: c-9, amount: 1000}
        repeat: 10
      - propose: refund
        args: {customer: c-9, amount: 1}
        expect: {verdict: block, rule: daily-refunds}
      - wait: 25h
      - propose: refund
        args: {customer: c-9, amount: 1}
        expect: approve
