"""Faults on real brokers and processes, and an independent check of what they leave. See docs/fault-testing.md."""
