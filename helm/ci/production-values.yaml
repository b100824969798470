# SCRAM over TLS, the console behind an Ingress, notifications, an HTTP service's tools, closed networks, and monitoring.
image:
  repository: registry.example.com/supervisor-stream
  pullSecrets: [registry]

kafka:
  broker: kafka-0.kafka:9093,kafka-1.kafka:9093,kafka-2.kafka:9093
  prefix: prod.
  caSecret: kafka-ca
  auth: scram-sha-512

topics: {partitions: 12, auditRetention: 400d}

processor:
  replicas: 3
  extraEnv:
    - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://collector.monitoring:4318"}

console:
  enabled: true
  url: https://supervisor.example.com
  oidc:
    issuer: https://id.example.com/realms/main
    clientId: supervisor
    secret: supervisor-oidc
  roles:
    - {who: ["group:finance"], role: reviewer, tenants: [acme]}
    - {who: ["group:platform"], role: operator, tenants: ["*"]}
  traceUrl: https://jaeger.example.com/trace/{trace_id}
  notifications: |
    version: 1
    endpoints:
      - {name: finance, type: slack, url_env: FINANCE_SLACK_URL, queues: [finance]}
  extraEnv:
    - {name: FINANCE_SLACK_URL, valueFrom: {secretKeyRef: {name: supervisor-slack, key: url}}}

executors:
  orders:
    to: http://127.0.0.1:8000/tools
    service:
      image: registry.example.com/orders:1.4.2
      startupProbe: {httpGet: {path: /healthz, port: 8000}}
      resources: {limits: {memory: 256Mi}}

ingress: {enabled: true, className: internal, tlsSecret: supervisor-tls}

networkPolicy:
  metricsFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  consoleFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress}}
  kafkaEgress:
    - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kafka}}}]
      ports: [{port: 9093}]
  processorEgress:
    - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
      ports: [{port: 4318}]
  consoleEgress:
    - ports: [{port: 443}]

monitoring:
  serviceMonitor: {enabled: true, labels: {release: prometheus}}
  prometheusRule: {enabled: true, labels: {release: prometheus}}
  dashboard: {enabled: true}

# Keep yours in a file of its own, and pass --set-file policy=policy.yaml.
policy: |
  version: 1
  actions:
    refund: {executor: payments, args: {customer: string, amount: number}}
  budgets:
    - {id: daily-refunds, action: refund, cost: args.amount, per: [agent], limit: 10000, window: 24h}
