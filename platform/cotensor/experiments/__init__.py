"""`cotensor compare` and `cotensor learn`, whose `commands` are here.

- `materials` are the spaces and priors, and `arms` the searchers. A `bench` measures a space that is not recorded.
- `comparing` runs every arm on every space, each with empty `caches`.
- `learning` makes a policy, and has a comparison decide whether it serves.
"""
