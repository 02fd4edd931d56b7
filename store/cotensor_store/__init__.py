"""The ledger: hash-chained events, content-addressed blobs and projections that can be rebuilt.

- Read side: `reader`, `trust` (which signatures count), `attestation` (a bundle's signature), `audit`.
- Write side: `writer`, `jobs`, `tokens`.
- Upkeep: `copying` (move, backup and restore), `archive` (a backup's file), `roles` (PostgreSQL's logins).
- Beneath them: `home` (the folder), `database`, `locks`, `tables`, `projections`, `migrations`.
- The back ends: `sqlite`; `postgres`, with `address` and `advisory`.
"""
