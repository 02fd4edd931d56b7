"""A campaign's results in other tools' formats.

`evaluations` gathers what the search measured, and `tables` writes that as CSV or T4. `dataset` writes a
FlashInfer-Bench folder, from a `solution` and the `traces` of running it. `command` picks among them.
"""
