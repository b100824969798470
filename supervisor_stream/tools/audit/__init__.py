"""Reading the audit log: tail, explain, verify and export."""
