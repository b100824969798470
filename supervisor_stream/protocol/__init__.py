"""What travels: records, topic names, limits, signatures and the audit chain."""
