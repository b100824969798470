# In the namespace of a Strimzi cluster called main, whose operators make the topics, users, ACLs and certificates.
image: {repository: registry.example.com/supervisor-stream}

kafka:
  broker: main-kafka-bootstrap:9093
  prefix: prod.
  caSecret: main-cluster-ca-cert
  auth: tls

strimzi:
  enabled: true
  cluster: main
  roles: [worker=agents, "executor:payments", auditor, halt, admin]

policy: |
  version: 1
  actions:
    refund: {executor: payments, args: {customer: string, amount: number}}
  budgets:
    - {id: daily-refunds, action: refund, cost: args.amount, per: [agent], limit: 10000, window: 24h}
