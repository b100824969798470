"""The processor: batches, transactions, restore, reload and health."""
