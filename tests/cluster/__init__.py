"""The chart on real pods, in a one-node Kubernetes of its own. See docs/kubernetes.md."""
