"""Chooses, among a region's admitted variants, the one that serves a shape on one device. It launches nothing."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from cotensor_tools.runtime.calibration import MARGIN, MOST_VARIANTS, Calibration, Shelf, Timings
from cotensor_tools.runtime.capabilities import Capabilities
from cotensor_world.device import Device
from cotensor_world.errors import UnavailableError
from cotensor_world.program import Admitted, ranked
from cotensor_world.quantities import format_amount
from cotensor_world.sizes import Shape, describe_shape

FALLBACK = "fallback"
SURELY_FREE = 4 << 20
"""The bytes of scratch that are taken to fit without asking, or when the device does not say what is free."""


class Geometry(NamedTuple):
    entry: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int


@dataclass(frozen=True)
class Plan:
    variant: str
    """The shape that it was tuned for, as in `tokens=64`; else `tuned` or `fallback`."""
    shape: Shape = field(hash=False)
    launches: tuple[Geometry, ...]
    scratch_bytes: int
    reasons: tuple[str, ...]

    def __str__(self) -> str:
        lines = [f"variant {self.variant}, with {format_amount(self.scratch_bytes, 'B')} of scratch"]
        for entry, grid, block, shared in self.launches:
            sizes = ("×".join(map(str, sizes)) for sizes in (grid, block))
            lines.append("{}: grid {}, block {}, {} B shared".format(entry, *sizes, shared))
        return "\n  ".join([*lines, *self.reasons])


@dataclass(frozen=True)
class Terms:
    """How a design may be run. By default, as the verifier runs it: on the device that it was built for, unchanged."""

    design: str = ""
    admitted_on: Device | None = None
    frozen: bool = True
    """Only the shape and the device decide a plan, and a failure is raised."""
    calibrations: Path | None = None


@dataclass
class Wishes:
    """The user's, which hold on every device."""

    calibration: Calibration = Calibration.OFF
    pins: dict[str | None, str] = field(default_factory=dict)
    """Variants by shape class. None stands for every class."""


def variant_names(variants: Sequence[Admitted]) -> list[str]:
    tuned = (variant.program.tuned_for for variant in variants)
    names = [FALLBACK if shape is None else describe_shape(shape) or "tuned" for shape in tuned]
    return [name + "'" * names[:index].count(name) for index, name in enumerate(names)]


def shape_class(variants: Sequence[Admitted], shape: Shape) -> str:
    """A tuning shape is a class. Others share one if the same variants cover them and their powers of two agree."""
    programs = [variant.program for variant in variants]
    if any(program.tuned_for == shape for program in programs):
        return describe_shape(dict(sorted(shape.items())))
    covered = "".join("01"[program.covers(shape)] for program in programs)
    return ",".join([*(f"{name}<{1 << size.bit_length()}" for name, size in sorted(shape.items())), covered])


class Planner:
    def __init__(self, variants: Sequence[Admitted], terms: Terms, device: Capabilities | None, wishes: Wishes) -> None:
        """`device` is needed if the terms say where the design was admitted."""
        self._variants, self._terms, self._device, self._wishes = variants, terms, device, wishes
        self._programs = dict(zip(variant_names(variants), (v.program for v in variants), strict=True))
        self._unfit = {name: f"{name} cannot run here: {why}" for name in self._programs if (why := self._lack(name))}
        self._shelf = Shelf(terms.calibrations if device and device.identity else None)
        self._timings: dict[str, Timings | None] = {}
        self._rankings: dict[str, list[str]] = {}

    def _lack(self, name: str) -> str:
        there = self._terms.admitted_on
        return "; ".join(self._device.lacks(there, self._programs[name])) if self._device and there else ""

    def _key(self, kind: str) -> str:
        assert self._device
        digests = [variant.digest for variant in self._variants]
        return json.dumps([self._device.identity, self._device.units, self._device.driver, digests, kind])

    def _known(self, kind: str) -> Timings | None:
        if self._wishes.calibration is Calibration.OFF:
            return None
        if kind not in self._timings:
            self._timings[kind] = self._shelf.get(self._key(kind))
        return self._timings[kind]

    def _covering(self, shape: Shape) -> list[str]:
        """In order of preference. Unless the design is frozen, a class keeps the order of its first shape."""
        names = list(self._programs)
        order = [names[index] for index in ranked(list(self._programs.values()), shape)]
        return order if self._terms.frozen else self._rankings.setdefault(shape_class(self._variants, shape), order)

    def _eligible(self, shape: Shape, free: Callable[[], int | None]) -> tuple[list[str], list[str]]:
        """In order of preference; and why each of the others is not."""
        names, covering = list(self._programs), self._covering(shape)
        out = {name: f"{name} does not cover this shape" for name in names if name not in covering} | self._unfit
        needs = {name: self._programs[name].scratch_bytes.at(shape) for name in covering if name not in out}
        if not needs:
            cause = "; ".join(self._unfit[name] for name in covering)
            raise UnavailableError(cause, "Run the campaign on this device")
        if not self._terms.frozen and max(needs.values()) > SURELY_FREE:
            room = max(free() or 0, SURELY_FREE, min(needs.values()))
            out |= {
                name: f"{name} needs {format_amount(need, 'B')} of scratch, which is not known to be free"
                for name, need in needs.items()
                if need > room
            }
        return [name for name in covering if name not in out], list(out.values())

    def plan(self, shape: Shape, free: Callable[[], int | None]) -> Plan:
        """`free` gives the bytes that scratch could have."""
        (eligible, reasons), kind = self._eligible(shape, free), shape_class(self._variants, shape)
        pinned = self._wishes.pins.get(kind, self._wishes.pins.get(None))
        if pinned is not None and pinned in eligible:
            name, why = pinned, [f"{pinned} is pinned"]
        else:
            name, why = self._preferred(shape, kind, eligible)
        if self._device and self._device.assumed:
            reasons.append(f"the device did not give {', '.join(self._device.assumed)}, so the defaults stand")
        if self._terms.frozen:
            reasons.append("the design is frozen: nothing is calibrated, and nothing adapts")
        program = self._programs[name]
        launches = (
            Geometry(launch.entry, launch.grid(shape), launch.block or (launch.threads,), launch.shared_bytes)
            for launch in program.launches
        )
        scratch = program.scratch_bytes.at(shape)
        return Plan(name, MappingProxyType(dict(shape)), tuple(launches), scratch, (*why, *reasons))

    def _preferred(self, shape: Shape, kind: str, eligible: Sequence[str]) -> tuple[str, list[str]]:
        """A class keeps its variant for as long as that can serve, and no other is clearly quicker."""
        if (tuned := self._programs[name := eligible[0]].tuned_for) is None:
            why = [f"{name} covers all of dims, and no tuned variant can serve"]
        else:
            why = [f"{name} was tuned for this shape" if tuned == shape else f"{name} was tuned nearest to its class"]
        timed = {other: seconds for other, seconds in (self._known(kind) or {}).items() if other in eligible}
        if name not in timed or len(timed) < 2:
            return name, why
        why.append("timed here: " + ", ".join(f"{other} {format_amount(timed[other], 's')}" for other in timed))
        if timed[best := min(timed, key=timed.__getitem__)] >= timed[name] * (1 - MARGIN):
            return name, [*why, f"none is {MARGIN:.0%} quicker"]
        if self._wishes.calibration is Calibration.OBSERVE:
            return name, [*why, f"{best} is quicker, but calibration only observes"]
        return best, [f"{best} is over {MARGIN:.0%} quicker than {name}", why[1]]

    def contenders(self, shape: Shape, free: Callable[[], int | None]) -> list[str]:
        """Those to time now: none, unless that could teach something."""
        kind, wishes = shape_class(self._variants, shape), self._wishes
        if wishes.calibration is Calibration.OFF or wishes.pins.keys() & {kind, None} or self._known(kind) is not None:
            return []
        assert self._device and self._terms.admitted_on
        eligible = self._eligible(shape, free)[0]
        verified = self._programs[eligible[0]].tuned_for == shape and self._device.resembles(self._terms.admitted_on)
        return [] if verified or len(eligible) < 2 else eligible[:MOST_VARIANTS]

    def learn(self, shape: Shape, timings: Timings) -> None:
        self._timings[kind := shape_class(self._variants, shape)] = timings
        if timings:
            self._shelf.put(self._key(kind), timings)

    def give_up(self, name: str, error: Exception) -> bool:
        """On a variant that has failed here. It is never a frozen design's, nor the fallback."""
        if self._terms.frozen or self._programs[name].tuned_for is None:
            return False
        self._unfit[name] = f"{name} failed here: {error}"
        return True
