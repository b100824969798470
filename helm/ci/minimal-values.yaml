# The least that runs: two processors with the keyring in the Secret supervisor-keyring, on a Kafka with no sign-in.
image: {repository: registry.example.com/supervisor-stream}
kafka: {broker: "kafka:9092"}
policy: |
  version: 1
  actions:
    refund: {executor: payments, args: {customer: string, amount: number}}
  budgets:
    - {id: daily-refunds, action: refund, cost: args.amount, per: [agent], limit: 10000, window: 24h}
