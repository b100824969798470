# Reviews and grants last for decades, so that these samples are still open whenever a broker test runs.
version: 1
grant_ttl: 18250d

actions:
  look: {executor: payments}
  refund:
    executor: payments
    args: {customer: string, amount: number}
    remember: {refunded: args.customer}
  set_password:
    executor: payments
    args: {user: string, password: string}
    sensitive: [password]
    risk: high
    queue: security
  read_record:
    executor: payments
    remember: {records_read: args.id}
  find_owner:
    executor: payments
    remember_result: {owners: result.owner}
  publish: {executor: mail}
  write_to_owner: {executor: mail}

memory:
  refunded: {per: [], ttl: 18250d}
  records_read: {ttl: 30d}
  owners: {per: [agent], ttl: 30d}

rules:
  - {id: large-refund, action: refund, when: args.amount > 200, then: escalate}
  - {id: second-refund, action: refund, when: args.customer in memory.refunded, then: block}
  - {id: publishing-after-reading, action: publish, when: size(memory.records_read) > 0, then: block}
  - {id: unknown-owner, action: write_to_owner, unless: args.to in memory.owners, then: revise}

budgets:
  - {id: refunds, action: refund, cost: args.amount, limit: 1000}
  - {id: daily-refunds, action: refund, cost: args.amount, per: [agent], limit: 5000, window: 24h}

stop: {max_repeats: 2}

queues:
  default: {timeout: 18250d}
  security: {reviewers: ["group:security"], approvals: 2, timeout: 18250d}
