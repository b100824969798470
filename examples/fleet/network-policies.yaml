# A worker can reach Kafka and its model, and nothing else: the only way to a tool is a proposal.
# Policies add up, so any other that selects these pods can open the way again.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: workers
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: worker}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
          podSelector: {matchLabels: {k8s-app: kube-dns}}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kafka}}
      ports: [{port: 9093}]
    # A NetworkPolicy cannot name a host, and all of port 443 would include every hosted tool.
    # So a hosted model is reached through a gateway, which forwards to that provider alone.
    - to:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: models}}
          podSelector: {matchLabels: {app.kubernetes.io/name: model-gateway}}
      ports: [{port: 8080}]
---
# An executor can reach Kafka and the tools. Nothing can reach it: its work comes only from `approved`.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: executors
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: executor}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
          podSelector: {matchLabels: {k8s-app: kube-dns}}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kafka}}
      ports: [{port: 9093}]
    - to:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: tools}}
