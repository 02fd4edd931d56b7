"""Proposes designs. It can read the ledger and propose; it has no way to write an observation or a verdict.

- `loop` is the campaign, as a LangGraph graph; `workshop` is all that it may ask of the platform; `spending` divides
  its budget, and `finalists` picks what goes to the verifier. `replay` searches a recorded space instead.
- `coordinator` joins the roles of a language model (`llm`, shown a `subject`) with each group's `inquiry`.
- `sources` keeps foreign kernels' spaces apart from ours, and `rewrites` says when a role may write one.
- `methods` names the searchers, and `searchers` is their interface, over `trials`. `baselines` are the classical ones.
- `guided` is the default, built on `catalogue`, `surrogate`, `frontier`, `clocks`, `moves` and `ranking`.
- `retrieval` finds earlier results, and `transfer` weighs them. `hypotheses` are derived from the present ones.
- `recordings` freezes what a campaign measured. `corrections` and `trajectories` are what a policy learns from that.
"""
