"""Timing. `rig` is the method, `cpu` and `gpu` are what it needs of each device, and `energy` reads NVML.

`lookups` makes indices to time a take on, and `surroundings` varies what a tested C kernel must not count on.
"""
