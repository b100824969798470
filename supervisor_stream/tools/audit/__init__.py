"""Reading the audit log: verify, export, explain and backtest."""
