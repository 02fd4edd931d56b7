"""From a region to kernels, in pipeline order.

`scalars` is the form that kernels are held in, `tracing` turns tensors into it, `grouping` decides what shares a
kernel, `in_place` what may overwrite an input, and `fusion` lists the cuts.
`stage` orders a row-wise kernel's work into passes, and `lanes` finds which
accesses are vectors. `cuda` and `cpu` hold each target's row-wise schedule and cost model, and `matrix` all that is
particular to products. `nests` spells a schedule out for the printers and the proofs, in the types
of `widths`. `plan` applies the `schedules` to a variant, and `search_space` offers their choices.
"""
