defaults: {agent: analyst-1}

cases:
  - name: A read is approved
    propose: run_sql
    each:
      - query: SELECT region, sum(total) FROM orders GROUP BY region LIMIT 100
      - query: WITH x AS (SELECT 1) SELECT * FROM x
      - query: SELECT 'drop table orders';
      - query: SELECT upper(name) FROM products /* delete nothing */ LIMIT 5
    expect: approve

  - name: Anything else is blocked
    propose: run_sql
    each:
      - query: UPDATE orders SET total = 0
      - query: WITH x AS (DELETE FROM orders RETURNING id) SELECT * FROM x LIMIT 1
      - query: SELECT * INTO copied FROM orders LIMIT 1
      - query: SELECT * FROM orders LIMIT 1 FOR UPDATE
      - query: SELECT nextval('order_ids')
      - query: SELECT tidy_up()
      - query: SELECT 1; DROP TABLE orders
      - query: EXPLAIN ANALYZE DELETE FROM orders
    expect: {verdict: block, rule: read-only}

  - name: Text that cannot be parsed is blocked
    propose: run_sql
    args: {query: SELECT * FROM (orders}
    expect: {verdict: block, reason: could not be checked}

  - name: A query with no limit comes back with one
    propose: run_sql
    args: {query: SELECT * FROM orders}
    expect:
      verdict: revise
      rule: bounded-result
      suggestion: {query: SELECT * FROM (SELECT * FROM orders) AS found LIMIT 1000}

  - name: Personal data needs a person
    propose: run_sql
    each:
      - query: SELECT * FROM salaries LIMIT 5
      - query: SELECT * FROM orders JOIN public.Customers USING (customer_id) LIMIT 5
    expect: {verdict: escalate, rule: personal-data, queue: data-owners}

  - name: The HR analyst has the scope for it
    agent: analyst-hr-1
    propose: run_sql
    args: {query: SELECT * FROM salaries LIMIT 5}
    expect: approve

  - name: A reviewer cannot turn an export into a write
    steps:
      - propose: export_csv
        args: {query: SELECT * FROM orders}
        expect: {verdict: escalate, rule: action.risk}
      - review: approve
        groups: [data-owners]
        edit: {query: DELETE FROM orders}
        expect: {result: refused, rule: read-only, state: escalated}

  - name: The same query a fourth time stops the run
    steps:
      - {propose: run_sql, args: {query: SELECT 1}, repeat: 3}
      - {propose: run_sql, args: {query: SELECT 1}, expect: {verdict: block, rule: stop.max_repeats}}

  - name: An operator slows one agent down
    steps:
      - adjust: {budget: queries-a-minute, key: [analyst-1], amount: -29, for: 1h}
      - {propose: run_sql, args: {query: SELECT 1}}
      - outcome: succeeded
      - {propose: run_sql, args: {query: SELECT 2}, expect: {verdict: block, rule: queries-a-minute}}
      - wait: 61s
      - {propose: run_sql, args: {query: SELECT 2}, expect: approve}
