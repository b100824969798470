"""The processor, measured beside its peers. `scripts/benchmark` runs it, and docs/performance.md has the method."""
