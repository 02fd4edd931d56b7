"""The only guard, dispatcher and launcher. Timing, verification and users' calls all come through `kernel.Kernel`.

`arrays` reads NumPy, CuPy and PyTorch arrays, `guard` checks a call, `flag` learns of indices out of range,
and `host` and `gpu` load and launch binaries.
"""
