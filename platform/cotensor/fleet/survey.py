"""Finds what this machine can do, and divides that among slots."""

import multiprocessing
import os
from collections.abc import Collection, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from cotensor.execution.embedded import local_versions
from cotensor.fleet.needs import Need, Work
from cotensor_tools.kernels import KERNEL_TOOLCHAINS
from cotensor_tools.runner.client import Runner
from cotensor_tools.targets import TOOLCHAINS
from cotensor_tools.units import Unit
from cotensor_world.device import Device
from cotensor_world.errors import UnavailableError


@dataclass(frozen=True)
class Plan:
    """Of one slot."""

    label: str
    needs: tuple[Need, ...]
    environment: dict[str, str] = field(default_factory=dict)


@dataclass
class Survey:
    plans: list[Plan] = field(default_factory=list)
    lacking: list[str] = field(default_factory=list)


def _devices(target: str) -> list[tuple[Unit, Device]]:
    toolchain = KERNEL_TOOLCHAINS[target]
    units = toolchain.require_hardware()
    if device := toolchain.device_at_a_glance():
        return [(unit, device) for unit in units]
    with ExitStack() as stack:
        runners = [stack.enter_context(closing(Runner(toolchain.rig))) for _ in units]
        for unit, runner in zip(units, runners, strict=True):
            os.environ.update(unit.environment)
            runner.start()
        return [(unit, runner.describe()) for unit, runner in zip(units, runners, strict=True)]


def _survey(targets: Sequence[str], kinds: Collection[Work], concurrency: int) -> Survey:
    found, anywhere = Survey(), list[Need]()
    for target in targets:
        toolchain = TOOLCHAINS[target]
        try:
            toolchain.require_tools()
            versions = local_versions(target) if Work.VERIFY in kinds else toolchain.versions()
            offered = {Work.COMPILE, *(Work.SIMULATE, Work.SYNTHESISE, Work.VERIFY) * toolchain.simulated}
            here = toolchain.device_at_a_glance()
            anywhere += [Need.on(here, work, target, versions) for work in Work if work in offered and work in kinds]
            for work in () if toolchain.simulated else {Work.MEASURE, Work.VERIFY}.intersection(kinds):
                for number, (unit, device) in enumerate(_devices(target)):
                    found.plans.append(
                        Plan(f"{target}{number}", (Need.on(device, work, target, versions),), unit.environment)
                    )
        except UnavailableError as error:
            found.lacking.append(f"{target}: {error.cause}")
    found.plans += [Plan(f"build{number}", tuple(anywhere)) for number in range(concurrency * bool(anywhere))]
    return found


def survey(targets: Sequence[str], kinds: Collection[Work], concurrency: int) -> Survey:
    """Each device gets one slot, and all other work shares `concurrency` of them.

    It looks from a child, because a process that has touched CUDA cannot hand it on through a fork.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(_survey, targets, kinds, concurrency).result()
