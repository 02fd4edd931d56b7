"""Each target's judge, and what packs its own part of a bundle."""

from collections.abc import Callable
from pathlib import Path

from cotensor_tools.kernels import KERNEL_TOOLCHAINS
from cotensor_tools.packing.kernels import pack_c, pack_cuda
from cotensor_tools.packing.manifest import Files
from cotensor_tools.packing.shipment import Shipment
from cotensor_tools.runner.client import Runner, Turn
from cotensor_verifiers.admission import KernelJudge
from cotensor_verifiers.casebook import Archive
from cotensor_verifiers.hardware.admission import HardwareJudge
from cotensor_verifiers.hardware.exporting import pack_accelerator
from cotensor_verifiers.judge import Judge
from cotensor_world.contract import Contract


def _kernel_judge(campaign: str, contract: Contract, turn: Turn, cache: Path, archive: Archive) -> Judge:
    return KernelJudge(campaign, contract, Runner(KERNEL_TOOLCHAINS[contract.target].rig, turn), archive)


JUDGES: dict[str, Callable[[str, Contract, Turn, Path, Archive], Judge]] = {
    "cuda": _kernel_judge,
    "cpu": _kernel_judge,
    "accelerator": lambda campaign, contract, turn, cache, archive: HardwareJudge(campaign, contract, cache, archive),
}
PACKERS: dict[str, Callable[[Shipment], Files]] = {"cuda": pack_cuda, "cpu": pack_c, "accelerator": pack_accelerator}
