"""Traces, metrics and logs, derived from committed audit records."""
