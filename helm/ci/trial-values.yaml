# One small processor with no keys and no Secrets. Only for trying things.
image: {repository: registry.example.com/supervisor-stream}
kafka: {broker: "kafka:9092"}
unsigned: true
topics: {partitions: 2, replicas: 1}
processor:
  replicas: 1
  resources: {requests: {cpu: 100m, memory: 256Mi}}
networkPolicy: {enabled: false}
policy: |
  version: 1
  actions:
    refund: {executor: payments, args: {customer: string, amount: number}}
  budgets:
    - {id: daily-refunds, action: refund, cost: args.amount, per: [agent], limit: 10000, window: 24h}
