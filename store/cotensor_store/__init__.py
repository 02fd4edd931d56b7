"""The ledger: hash-chained events, content-addressed blobs and projections that can be rebuilt.

- Read side: `reader`, `trust` (which signatures count), `audit`.
- Write side: `writer`.
- Beneath both: `home` (the folder), `database`, `tables`, `projections`, `migrations`.
"""
