"""Proposes designs. It can read the ledger and propose; it has no way to write an observation or a verdict.

- `loop` is the campaign, as a LangGraph graph; `workshop` is all that it may ask of the platform.
- `searchers` lists the searchers; `guided` is the default, built on `surrogate`, `frontier` and `moves`.
- `trials` is what a searcher is shown, and `finalists` picks what goes to the verifier.
"""
