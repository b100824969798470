"""What agents and tools import: the worker, the executor, adapters and the test kit."""
