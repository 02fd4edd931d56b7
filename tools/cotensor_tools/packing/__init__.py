"""Turns an approved design into the files of a bundle.

- `shipment` is what is packed. `kernels` and `hardware` make each target's files, and `papers` those of every bundle.
- `manifest` writes and reads what the runtime needs. It imports no compiler.
- `header` prints the C interface, from `calls` (one layer's functions), `chain` (the wired whole) and the `.h` files.
- `launchers` says how C launches an entry, and `spelling` how it writes names and sizes.
"""
