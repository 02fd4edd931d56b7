"""Proofs about the RTL, and about the gates made from it.

- `catalogue` lists the proofs that an architecture needs, and `harnesses` holds their specifications.
- `induction` proves one harness, on a `circuit` from Yosys, with the `solvers` of ABC.
"""

from cotensor_verifiers.hardware.formal.catalogue import Proof, proofs

__all__ = ["Proof", "proofs"]
