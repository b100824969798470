"""Programs that let agents and tools take part without the SDK."""
