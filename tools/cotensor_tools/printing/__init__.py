"""Prints a plan as source: `cuda` and `c`. What they share is in `source`; their libraries are the header files.

Row-wise stages are printed by `cuda_rows` and `c_rows`, and products by the modules in `matrix`.
"""
