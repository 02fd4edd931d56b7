"""Prints a plan as source: `cuda` and `c`. What they share is in `source`; their libraries are the header files."""
