"""The only guard, planner and launcher. Timing, verification and users' calls all come through `kernel.Kernel`.

`arrays` reads NumPy, CuPy and PyTorch arrays, and `guard` checks a call. `planner` chooses its variant, from the
device's `capabilities` and any `calibration`. `calls` allocates and launches, through a `backend`: `host` or `gpu`.
`flag` learns of indices out of range, and `tracing` stands for a kernel in PyTorch's graphs, as a `torch_operator`.
`design` makes one function of several kernels, a `chain`, whose later calls take a `route`.
"""
