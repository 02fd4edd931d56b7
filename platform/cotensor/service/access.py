"""Who is asking, and what each role allows."""

from dataclasses import dataclass
from enum import StrEnum, auto

from cotensor_world.errors import CotensorError
from cotensor_world.reasoning import OUTSIDER


class AccessRole(StrEnum):
    VIEWER = auto()
    """Reads. Every role includes this one."""
    AGENT = auto()
    """Proposes, and asks for built-in agents and verdicts."""
    OWNER = auto()
    """Is an agent, creates campaigns, and cancels and resumes their own."""
    REVIEWER = auto()
    """Approves, rejects and revokes; deploys and rolls back."""


@dataclass(frozen=True)
class Principal:
    user: str
    roles: frozenset[AccessRole]
    operator: bool = False
    """They came with no token, as they can write the ledger themselves. They may stop anyone's campaign."""

    def require(self, role: AccessRole) -> None:
        included = {AccessRole.VIEWER, *[AccessRole.AGENT] * (AccessRole.OWNER in self.roles)}
        if role not in self.roles | included:
            remedy = f"Ask whoever runs the server for one: cotensor token create USER --role {role}"
            raise CotensorError(f"this needs a token with the role {role}", remedy, code="forbidden")

    @property
    def author(self) -> str:
        """In records. It cannot be taken for one of our own searchers or roles."""
        return OUTSIDER + self.user
