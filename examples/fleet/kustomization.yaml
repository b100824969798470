# Two agents, each with a sidecar, and the executor that has their tools. See docs/kubernetes.md.
# It goes with helm/ci/production-values.yaml and the policy.yaml beside this file.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [workers.yaml, executor.yaml, network-policies.yaml]

images:
  - {name: supervisor-stream, newName: registry.example.com/supervisor-stream, newTag: 0.1.0}

configMapGenerator:
  - name: fleet-kafka
    literals:
      - SUPERVISOR_BROKER=kafka-0.kafka:9093,kafka-1.kafka:9093,kafka-2.kafka:9093
      - SUPERVISOR_PREFIX=prod.
  # Your own agent and executor would be in images of their own.
  - {name: support-agent, files: [agent.sh]}
  - {name: payments-executor, files: [executor.py]}
