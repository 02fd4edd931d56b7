"""The proposal policies, and what became of each. Its JSON is what `learn --json` prints."""

from cotensor_world.policies import FIRST_PROMPT, Lineage, ProposalPolicy, Ruling
from cotensor_world.quantities import plural
from cotensor_world.values import Value


class PolicySummary(Value):
    version: int
    parent: int | None
    status: str
    model: str | None
    prompt: str
    snapshot: int | None
    trained_on: tuple[str, ...]
    held_out: tuple[str, ...]
    learned: tuple[str, ...]
    rulings: tuple[Ruling, ...]

    @property
    def contents(self) -> str:
        parts = [
            *self.learned,
            f"model {self.model}" * bool(self.model),
            "its own prompt" * (self.prompt != FIRST_PROMPT),
        ]
        return "; ".join(filter(None, parts)) or ("built in" if self.parent is None else "nothing was learned")


class Policies(Value):
    serving: int
    policies: tuple[PolicySummary, ...]
    """The newest first."""


def _summary(lineage: Lineage, policy: ProposalPolicy) -> PolicySummary:
    rulings = tuple(ruling for ruling in lineage.rulings if ruling.version == policy.version)
    last = rulings[-1].fate.value if rulings else "adopted" if policy.parent is None else "not gated"
    return PolicySummary(
        status="serving" if policy is lineage.serving else last.replace("adopted", "superseded"),
        learned=tuple(
            f"{plural(len(some.effects), 'effect')} from {plural(some.observations, 'timing')} on {some.device.name}"
            for some in policy.corrections
        ),
        rulings=rulings,
        **policy.model_dump(exclude={"kind", "corrections"}),
    )


def summarise_policies(lineage: Lineage) -> Policies:
    policies = tuple(_summary(lineage, policy) for policy in reversed(lineage.policies.values()))
    return Policies(serving=lineage.serving.version, policies=policies)
