"""Bundles on disk. `writing` puts one there, `checking` reads one against a key, and `loading` makes a function of it.

None of the three uses a ledger, and they import no compiler. `commands` has `export` and `audit`.
"""
