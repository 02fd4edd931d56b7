"""A reviewer's decision on a design."""

from enum import StrEnum, auto
from typing import Literal

from cotensor_world.values import Value


class Decision(StrEnum):
    APPROVE = auto()
    REJECT = auto()
    REVOKE = auto()


class Binding(Value):
    """The digests of what was decided on. A decision lapses when one of them changes."""

    design: str
    evidence: str
    policy: str


class Review(Value):
    kind: Literal["review"] = "review"
    design: str
    decision: Decision
    reviewer: str
    reason: str
    binding: Binding
    own: bool
    """The reviewer owns the campaign or proposed the design. Only a single user may approve their own."""
    stale: bool = False
    """The verdict had already ceased to count, so that is no cause for this decision to lapse."""
