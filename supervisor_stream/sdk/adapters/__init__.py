"""Agent frameworks under supervision. Each public module needs the extra of the same name."""
