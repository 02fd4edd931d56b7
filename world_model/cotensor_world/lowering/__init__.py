"""From a region to kernels, in pipeline order.

`scalars` is the form that kernels are held in, `tracing` turns tensors into it, `fusion` decides what shares a
kernel, `stage` orders one kernel's work into passes, and `lanes` finds which accesses are vectors. `cuda` and `cpu`
hold each target's schedule and cost model, `plan` applies them to a variant, and `search_space` offers their choices.
"""
