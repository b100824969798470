apiVersion: v2
name: supervisor-stream
description: Policy, budgets and human review between an AI agent's proposal and its execution, on Kafka.
type: application
version: 0.1.0
appVersion: "0.1.0"
# The console's `preStop` sleep needs 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [agents, kafka, policy]
