"""The policy author's tools: replaying events and running test cases on the core, with no broker."""
