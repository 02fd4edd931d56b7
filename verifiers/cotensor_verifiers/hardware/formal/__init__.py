"""Proofs about the RTL, and about the gates made from it.

- `catalogue` lists the proofs that an architecture needs, `harnesses` holds their specifications, and `induction`
  proves one.
- `netlists` compares the RTL with its gates, which `blif` reads.
- Both build a `circuit`, put their questions to `solvers`, and leave the answers with `keeping`.
"""

from cotensor_verifiers.hardware.formal.catalogue import OBLIGATIONS, proofs
from cotensor_verifiers.hardware.formal.netlists import equivalence

__all__ = ["OBLIGATIONS", "equivalence", "proofs"]
