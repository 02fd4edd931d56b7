"""Judges accelerators; `admission` puts the questions.

- `stimuli` and `self_test` make the tests, and `simulation` runs them with `checkers`.
- `formal` proves blocks of the RTL, and `programs` checks instructions without running them.
- `gates` asks about the netlist, with `physical` for its clock, power, temperature and cost.
- `exporting` packs an approved one.
"""
