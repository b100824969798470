# Two agents, each with a sidecar, and the executor that has their tools. See docs/kubernetes.md.
# Its ConfigMaps and Secrets are those that `supervisor-stream setup` makes for the policy.yaml beside this file.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [workers.yaml, executor.yaml, network-policies.yaml]

images:
  - {name: supervisor-stream, newName: registry.example.com/supervisor-stream, newTag: 0.1.0}

configMapGenerator:
  # Your own agent and executor would be in images of their own.
  - {name: support-agent, files: [agent.sh]}
  - {name: payments-executor, files: [executor.py]}
