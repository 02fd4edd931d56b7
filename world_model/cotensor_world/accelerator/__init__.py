"""The accelerator target, in pipeline order.

- `recognition`, with `views`, `scalars` and `epilogue`, reads a region as a `contraction`.
- `mapper` chooses a `mapping` for an `architecture`, and `programs` turns it into `instructions` over a `memory_map`.
- `estimate` ranks mappings in closed form, `replay` predicts one program's cycles, and `physical` prices both.
- `clocking`, `power`, `thermal` and `wafers` estimate what belongs to the hardware alone.
- `search_space` offers all this to a search.
"""
