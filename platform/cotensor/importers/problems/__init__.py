"""Benchmark problems that hold Python: KernelBench's, and FlashInfer-Bench's and SOL-ExecBench's definitions.

`recognition` tells them from other files and refuses them where they may not run. `definitions`, `workloads`, `axes`
and `coverage` read data only. `execution` loads a problem's Python, `reference` calls a definition's, and `tracing`
makes regions of either, for `flashinfer` and `kernelbench`. `importing` picks between those two.
"""
