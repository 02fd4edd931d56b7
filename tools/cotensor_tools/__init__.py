"""Tools: each is a function from a request to an observation.

- `printing` writes CUDA C++ and C, and `compilers` builds them.
- `runtime` holds the one guard, dispatcher and launcher. It imports no compiler.
- `timing` and `baseline` measure; `runner` does so in a child process that can be killed.
- `units` names this machine's devices, `bandwidth` measures a memory, and `sanitizer` runs compute-sanitizer.
- `profiling` says what limits a variant that has been timed.
- `hardware` prints, checks, simulates and synthesises the accelerator.
- `packing` makes the files of an approved design's bundle.
- `worker` is what a campaign calls; `kernels` and `hardware` provide it, and `targets` is the table of them.
"""
