"""A local Kafka, and the demo that runs on it."""
