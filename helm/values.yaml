# An install needs `image.repository`, `kafka.broker` and `policy`. The files in ci/ are whole examples.
# No value holds a secret: each names a Secret in the release's namespace.

# Replaces the chart's name in the names of resources.
nameOverride: ""
# Replaces the whole first part of those names.
fullnameOverride: ""

# The image that you built from the Dockerfile. None is published.
image:
  # Where you pushed it. Required.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  # `sha256:…`. It wins over the tag.
  digest: ""
  # When a node pulls it.
  pullPolicy: IfNotPresent
  # The names of Secrets that let a node pull it.
  pullSecrets: []

# The Kafka cluster, which the chart does not install.
kafka:
  # HOST:PORT, with commas between several. Required.
  broker: ""
  # Put before every topic, group and transactional id. End it with a dot.
  prefix: ""
  # Encrypt the connection. `caSecret` and `auth: tls` turn this on too.
  tls: false
  # The Secret with the CA that signed the brokers' certificates. Default: the system's CAs.
  caSecret: ""
  # How each pod signs in: none, scram-sha-512, scram-sha-256, plain, tls for a client certificate, aws-msk-iam,
  # oauth for client credentials, or service-account-token for OAuth with the pod's own token.
  auth: none
  # For those last two. With oauth, a pod's Kafka user is its client id, and its password the client's secret.
  oauth:
    # The provider's `token_endpoint`. It needs a rule in `networkPolicy.kafkaEgress`, if you give any.
    tokenUrl: ""
    # The scope to ask for.
    scope: ""
    # The audience to ask for.
    audience: ""
  # For aws-msk-iam. Default: the region in the brokers' names.
  awsRegion: ""
  # The keys within those Secrets. The defaults are Strimzi's.
  secretKeys:
    # The CA's certificate, in `caSecret`.
    ca: ca.crt
    # A user's password.
    password: password
    # A user's certificate. cert-manager calls it tls.crt.
    certificate: user.crt
    # That certificate's key. cert-manager calls it tls.key.
    key: user.key

# The policy's text: `--set-file policy=policy.yaml`. Required. A change takes effect with no restart.
policy: ""

# The job that stops an install or upgrade if the policy does not load.
policyCheck:
  # Run it.
  enabled: true
  # Stop on warnings too.
  strict: false
  # The text of test cases that must pass as well: `--set-file policyCheck.tests=policy.test.yaml`.
  tests: ""

# Use no keys, so that whoever can write to the topics can pose as anyone. Only for trying things.
unsigned: false

# The topics, and the job that creates those that are missing before an install or upgrade.
topics:
  # Run the job. It is left out with `strimzi.enabled`.
  create: true
  # For every topic. It caps the number of working processors, and cannot change later.
  partitions: 12
  # 0 means 3, or in the job as many as there are brokers.
  replicas: 0
  # How long `audit` is kept: 400d, 12h or forever. The job applies it only when it creates the topic.
  auditRetention: forever
  # Topic settings that the job leaves to the broker, which would refuse them without saying so by name.
  leaveOut: []
  # The job's Kafka user. Default: PREFIXsupervisor-admin, as `supervisor-stream acls` names it.
  kafkaUser: ""
  # The Secret with that user's password or certificate. Default: the user's name.
  kafkaSecret: ""
  # Its SASL extensions with OAuth, as in logicalCluster=lkc-1,identityPoolId=pool-1.
  kafkaExtensions: ""

# The processor, which judges proposals.
processor:
  # They share the partitions. Any beyond `topics.partitions` stand by.
  replicas: 2
  # The Secret that has the keyring as `keyring.json`. A change takes effect with no restart.
  keyringSecret: supervisor-keyring
  # Its Kafka user. Default: PREFIXsupervisor-processor, as `supervisor-stream acls` names it.
  kafkaUser: ""
  # The Secret with that user's password or certificate. Default: the user's name.
  kafkaSecret: ""
  # Its SASL extensions with OAuth, as in logicalCluster=lkc-1,identityPoolId=pool-1.
  kafkaExtensions: ""
  # How long a processor may be silent before the others take over its partitions.
  sessionTimeoutSeconds: 6
  # The port of /healthz, /readyz and /metrics.
  port: 9400
  # A processor uses about one core at most. A CPU limit would throttle it, so there is none.
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}
  # A clean stop commits the last batch and hands over, in steps whose own time limits add up to under 10 s.
  terminationGracePeriodSeconds: 30
  # How many may be evicted at once. There is no disruption budget for a single replica.
  maxUnavailable: 1
  # Default: spread over zones and nodes where that is possible.
  topologySpreadConstraints: []
  # More environment variables, as in a container's `env`. Set OTEL_* here.
  extraEnv: []
  # More environment variables from whole Secrets or ConfigMaps, as in a container's `envFrom`.
  extraEnvFrom: []
  # More volumes for the pod.
  extraVolumes: []
  # Where to mount them.
  extraVolumeMounts: []
  # More annotations for the pod.
  podAnnotations: {}
  # More labels for the pod.
  podLabels: {}
  # The labels that its node must have.
  nodeSelector: {}
  # The taints that it tolerates.
  tolerations: []
  # Its affinity.
  affinity: {}
  # Its priority class.
  priorityClassName: ""
  # A ServiceAccount that you have made, for `kafka.auth` aws-msk-iam or service-account-token.
  serviceAccountName: ""

# The web app and API in which people review, halt and resolve.
console:
  # Run it. It needs `url`, `oidc` and `roles`.
  enabled: false
  # Each holds its own copy of the state, and any can serve any request.
  replicas: 2
  # The address that people use, with no path: https://supervisor.example.com.
  url: ""
  # The Secret that has the console's key as `console.key`.
  keySecret: supervisor-console-key
  # A Secret whose `session-secret` signs sessions. Default: the console's key does, so a new key signs everyone out.
  sessionSecret: ""
  # Its Kafka user. Default: PREFIXsupervisor-console, as `supervisor-stream acls` names it.
  kafkaUser: ""
  # The Secret with that user's password or certificate. Default: the user's name.
  kafkaSecret: ""
  # Its SASL extensions with OAuth, as in logicalCluster=lkc-1,identityPoolId=pool-1.
  kafkaExtensions: ""
  # The OpenID Connect provider that people sign in with.
  oidc:
    # Its https:// address.
    issuer: ""
    # The console's client there.
    clientId: ""
    # The Secret that has that client's secret as `client-secret`. Leave it empty for a public client.
    secret: ""
    # The `aud` that bearer tokens must have. Default: the client.
    audience: ""
    # The scopes to ask for.
    scopes: openid email profile
    # The claim that names a person.
    nameClaim: email
    # Accept addresses that the provider does not mark as verified. Only if people cannot set their own.
    trustEmail: false
    # The claim that lists their groups.
    groupsClaim: groups
  # Who may do what, as in `{who: ["group:ops"], role: operator, tenants: ["*"]}`; `agents` narrows one. A change needs no restart.
  roles: []
  # Programs that call the API, as in the access file: `{name: deploy, token_hashes: ["sha256:…"]}`.
  serviceAccounts: []
  # The text of the notifications file: `--set-file console.notifications=FILE`. Its secrets go in `extraEnv`.
  notifications: ""
  # A trace's address in your tracing system, with {trace_id} in it. Proposals' pages then link there.
  traceUrl: ""
  # How long a command waits for the processor's answer. A stopping pod is given 25 s more than this.
  commandTimeoutSeconds: 20
  # The port that the pod listens on. The Service's is 80.
  port: 8080
  # Its memory grows with the state.
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
  # How many may be evicted at once. There is no disruption budget for a single replica.
  maxUnavailable: 1
  # Default: spread over zones and nodes where that is possible.
  topologySpreadConstraints: []
  # More environment variables, as in a container's `env`. Take secrets from Secrets, with `valueFrom`.
  extraEnv: []
  # More environment variables from whole Secrets or ConfigMaps, as in a container's `envFrom`.
  extraEnvFrom: []
  # More volumes for the pod.
  extraVolumes: []
  # Where to mount them.
  extraVolumeMounts: []
  # More annotations for the pod.
  podAnnotations: {}
  # More labels for the pod.
  podLabels: {}
  # The labels that its node must have.
  nodeSelector: {}
  # The taints that it tolerates.
  tolerations: []
  # Its affinity.
  affinity: {}
  # Its priority class.
  priorityClassName: ""
  # A ServiceAccount that you have made, for `kafka.auth` aws-msk-iam or service-account-token.
  serviceAccountName: ""

# Executors, by the names that the policy gives them. The chart runs the HTTP executor for each one that has `to`.
# Each takes any of the values in `executorDefaults`.
executors: {}

# What every one of `executors` has, unless it says otherwise.
executorDefaults:
  # The service's address. Each grant is sent to it once, as POST ADDRESS/ACTION.
  to: ""
  # A container, with a `startupProbe`, to run the service in the executor's own pod. `to` is then on 127.0.0.1.
  service: {}
  # A Secret whose `token` is sent to the service as a bearer token.
  serviceTokenSecret: ""
  # More egress rules for the pod: the way to the service, or to what the service uses.
  egress: []
  # They share the work. Any beyond `topics.partitions` stand by.
  replicas: 2
  # Requests at once, in each replica.
  concurrency: 16
  # How long a stopping pod waits for the service's answers. Keep it above the actions' `timeout`.
  drainTimeoutSeconds: 600
  # The Secret that has its key as `executor.key`. Default: supervisor-executor-NAME.
  keySecret: ""
  # Its Kafka user. Default: PREFIXsupervisor-executor-NAME, as `supervisor-stream acls` names it.
  kafkaUser: ""
  # The Secret with that user's password or certificate. Default: the user's name.
  kafkaSecret: ""
  # Its SASL extensions with OAuth, as in logicalCluster=lkc-1,identityPoolId=pool-1.
  kafkaExtensions: ""
  # The port of /healthz and /readyz.
  port: 7402
  # For the executor's container. Its memory grows with the results in flight.
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}
  # How many may be evicted at once. There is no disruption budget for a single replica.
  maxUnavailable: 1
  # Default: spread over zones and nodes where that is possible.
  topologySpreadConstraints: []
  # More environment variables, as in a container's `env`.
  extraEnv: []
  # More environment variables from whole Secrets or ConfigMaps, as in a container's `envFrom`.
  extraEnvFrom: []
  # More volumes for the pod.
  extraVolumes: []
  # Where to mount them.
  extraVolumeMounts: []
  # More annotations for the pod.
  podAnnotations: {}
  # More labels for the pod.
  podLabels: {}
  # The labels that its node must have.
  nodeSelector: {}
  # The taints that it tolerates.
  tolerations: []
  # Its affinity.
  affinity: {}
  # Its priority class.
  priorityClassName: ""
  # A ServiceAccount that you have made, for `kafka.auth` aws-msk-iam or service-account-token.
  serviceAccountName: ""

# What the policy check's and the topics' jobs have in common.
jobs:
  # A job that takes longer fails. It includes pulling the image, and is under Helm's own 5 minutes.
  timeoutSeconds: 240
  # Each runs for a few seconds.
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  # More environment variables, as in a container's `env`. Seldom needed.
  extraEnv: []
  # More environment variables from whole Secrets or ConfigMaps, as in a container's `envFrom`.
  extraEnvFrom: []
  # More volumes for the pod.
  extraVolumes: []
  # Where to mount them.
  extraVolumeMounts: []
  # More annotations for the pod.
  podAnnotations: {}
  # More labels for the pod.
  podLabels: {}
  # The labels that its node must have.
  nodeSelector: {}
  # The taints that it tolerates.
  tolerations: []
  # Its affinity.
  affinity: {}
  # Its priority class.
  priorityClassName: ""
  # A ServiceAccount that you have made, for `kafka.auth` aws-msk-iam or service-account-token.
  serviceAccountName: ""

# The address that pods listen on. Use "::" in an IPv6 cluster.
listenAddress: 0.0.0.0

# For every pod. On OpenShift, set the three ids to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}

# For every container.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# NetworkPolicies for the chart's pods. examples/fleet has those for workers and executors.
networkPolicy:
  # Create them. They close every port of a pod but its one HTTP port, and all of an executor's.
  enabled: true
  # The peers that may reach the processor's port, such as Prometheus. Default: any.
  metricsFrom: []
  # The peers that may reach the console, such as the ingress controller. Default: any.
  consoleFrom: []
  # The egress rules that lead to every broker. With them, all other egress is closed but DNS and the two below.
  kafkaEgress: []
  # More egress rules for the processor: the OTLP collector.
  processorEgress: []
  # More egress rules for the console: the sign-in provider, and wherever notifications go.
  consoleEgress: []

# An Ingress for the console, on the host of `console.url`.
ingress:
  # Create it.
  enabled: false
  # Default: the cluster's default class.
  className: ""
  # For the ingress controller or cert-manager.
  annotations: {}
  # The Secret with the host's certificate. Leave it empty if TLS ends elsewhere.
  tlsSecret: ""

# KafkaTopics and KafkaUsers, for the operators of Strimzi 0.49 or later.
strimzi:
  # Create them, in place of the topics' job. The users need `kafka.auth` to be scram-sha-512 or tls.
  enabled: false
  # The name of the Kafka resource.
  cluster: ""
  # The namespace that its operators watch, where they also put the users' Secrets. Default: the release's.
  namespace: ""
  # Users besides those of the chart's own pods, as `acls --role` takes them: worker=agents, executor:payments, auditor, halt, admin.
  roles: [worker]

# For Prometheus Operator and Grafana.
monitoring:
  # Scraping the processors.
  serviceMonitor:
    # Create a ServiceMonitor.
    enabled: false
    # The time between scrapes.
    interval: 30s
    # The labels by which your Prometheus selects it.
    labels: {}
  # The alerts. They cover every deployment that a Prometheus scrapes, so turn them on in one release only.
  prometheusRule:
    # Create a PrometheusRule.
    enabled: false
    # The labels by which your Prometheus selects it.
    labels: {}
  # The dashboard, which also covers every deployment.
  dashboard:
    # Create a ConfigMap that holds it.
    enabled: false
    # The labels by which Grafana finds it.
    labels: {grafana_dashboard: "1"}
