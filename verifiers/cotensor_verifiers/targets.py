"""Each target's judge."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from cotensor_tools.kernels import KERNEL_TOOLCHAINS
from cotensor_tools.runner.client import Runner, Turn
from cotensor_verifiers.admission import KernelJudge
from cotensor_verifiers.hardware.admission import HardwareJudge
from cotensor_world.contract import Contract
from cotensor_world.records import Judgement, Proposal


class Judge(Protocol):
    """Judges candidates under one contract."""

    def prepare(self) -> None:
        """Work that can be done while the search runs."""

    def judge(self, proposals: Sequence[Proposal]) -> Iterator[tuple[Judgement, list[bytes]]]:
        """Each judgement, with the artefacts that it names. With one objective it stops at the first admitted."""

    def close(self) -> None: ...


def _kernel_judge(campaign: str, contract: Contract, turn: Turn, cache: Path) -> Judge:
    return KernelJudge(campaign, contract, Runner(KERNEL_TOOLCHAINS[contract.target].rig, turn))


JUDGES: dict[str, Callable[[str, Contract, Turn, Path], Judge]] = {
    "cuda": _kernel_judge,
    "cpu": _kernel_judge,
    "accelerator": lambda campaign, contract, turn, cache: HardwareJudge(campaign, contract, cache),
}
