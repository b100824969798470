"""What people run: authoring, audit, backtest, backup, cluster set-up and local development."""
