"""Judges accelerators: `stimuli` and `self_test` make the tests, `checkers` runs them, `admission` decides."""
