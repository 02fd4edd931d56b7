"""What comparisons and policies came to, worked out from their records alone.

`curves` follows one run, `intervals` gives margins, and `summary` and `policies` hold the results. `tables` puts
them in words, for `terminal` and the pages.
"""
