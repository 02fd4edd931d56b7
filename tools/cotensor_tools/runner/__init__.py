"""Candidate code runs in a child process, so that a hang or a fault costs one candidate.

`client` starts it and talks to it; `service` is what runs inside. It is given no key, no reference output and no
path to the ledger.
"""
