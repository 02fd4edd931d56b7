"""Presents the ledger and never changes it.

- `summary`, `inspection`, `dossier`, `candidates`, `assurance` and `rows` are the data, and `terminal` draws them, with
  `accelerators` and `tables`. `reasoning`, `deployments` and `replays` each hold both.
- `findings` is what the pages work out, and `web` the pages. `experiments` is for comparisons and policies.
"""
