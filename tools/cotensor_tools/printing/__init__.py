"""Prints a plan as source: `cuda` and `c`. They share `source`, `nests` and `takes`; the headers are their libraries.

Row-wise stages are printed by `cuda_rows` and `c_rows`, and products by the modules in `matrix`.
`foreign` makes one text of a kernel that somebody else wrote.
"""
