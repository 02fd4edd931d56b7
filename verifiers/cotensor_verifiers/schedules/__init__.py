"""Proves a plan's schedules for every shape in its envelope, from the nests that the printers print.

`prove` gives a finding for each of coverage, reductions, bounds, overflow and races, which each have a module.
`aliasing` is the part of races that is about outputs in place.
`sites` and `touches` find what a nest's statements do, `boxes` reasons about a stage's indices, and `templates` says
what the matrix headers are trusted to do. Beneath them, `algebra` makes a question linear and `solver` puts it to isl.
"""

from cotensor_verifiers.schedules.proof import prove

__all__ = ["prove"]
