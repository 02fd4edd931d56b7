"""Tools: each is a function from a request to an observation.

- `printing` writes CUDA C++ and C, and `compilers` builds them.
- `runtime` holds the one guard, dispatcher and launcher. It imports no compiler.
- `timing` and `baseline` measure; `runner` does so in a child process that can be killed.
- `targets` is the table of each target's tools, and `worker` is what a campaign calls.
"""
