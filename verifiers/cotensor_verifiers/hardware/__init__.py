"""Judges accelerators: `stimuli` makes inputs and stress layers, `checkers` simulates, `admission` decides."""
