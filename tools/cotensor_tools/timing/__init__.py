"""Timing. `rig` is the method, `cpu` and `gpu` are what it needs of each device, and `energy` reads NVML."""
