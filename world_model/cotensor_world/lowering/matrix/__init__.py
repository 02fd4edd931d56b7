"""Stages that are built around a matrix product.

`hoisting` and `rewriting` give a region's contractions the form that kernels take, by way of `views`. `softmax` and
`masks` find attention in it, and `tracing` makes a `stage` of a product and the work around it. `planes` finds the
operands that can be copied as they lie. The other modules hold each target's schedules and their costs.
"""
