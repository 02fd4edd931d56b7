"""Presents the ledger and never changes it: `summary` and `inspection` are the data, and `terminal` draws them."""
