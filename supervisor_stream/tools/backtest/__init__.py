"""Trying a policy on the history that the audit log records."""
