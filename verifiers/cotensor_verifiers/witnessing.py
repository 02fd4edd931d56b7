"""Times a kernel that might cheat. A timed call must look like a tested one, and its answer is looked at."""

import math
import time
from collections.abc import Collection, Generator
from itertools import cycle
from secrets import SystemRandom

from cotensor_tools.runner.client import RunError, Runner
from cotensor_tools.runner.service import Placed
from cotensor_tools.timing.rig import MAX_SETS, summarised
from cotensor_verifiers.arena import NAN_POISON, NUMBER_POISON, Arena, Layout
from cotensor_verifiers.distributions import NORMAL, foreign_distributions
from cotensor_verifiers.draws import Landmarks
from cotensor_verifiers.trial import Arguments, Examiner, Fault
from cotensor_verifiers.workspaces import Workspace
from cotensor_world.obligations.kernels import NUMERICS
from cotensor_world.program import Executable
from cotensor_world.quantities import format_amount
from cotensor_world.records import Measured
from cotensor_world.region import Region
from cotensor_world.sizes import Shape

_FEWEST, _MOST, _SECONDS, _ROUND_SECONDS = 5, 21, 2.0, 0.05
_WITNESSES, _DECOYS = 8, 3
"""The calls of a round that are checked, and the rounds in which those get other inputs than normal ones."""


def _arguments(region: Region, arena: Arena, like: Arguments) -> Arguments:
    """A round is bound to its scalars, so they stay as they were."""
    places = arena.layout.inputs
    return [places.get(tensor.name, given) for tensor, given in zip(region.signature.inputs, like, strict=True)]


def _rounds(
    workspace: Workspace,
    runner: Runner,
    examiner: Examiner,
    region: Region,
    shape: Shape,
    scratch: int,
    count: int,
    decoys: Collection[int] = (),
) -> Generator[float, None, None]:
    """Seconds a call. Every call has inputs of its own, drawn afresh, and some are compared in secret.

    A kernel can tell a round from a test, by its addresses or by what it left in the stack or in shared memory. So
    no call's answer may help with another's, and the rounds numbered in `decoys` are stresses, whose time is dropped.
    """
    landmarks, stresses = Landmarks.of(region, shape), cycle(foreign_distributions(region)[1:])
    with examiner.arenas(region, shape, scratch, count) as arenas:
        first, *_ = [examiner.draw(arena, region, shape, NORMAL, landmarks) for arena in arenas]
        calls = {arena: _arguments(region, arena, first) for arena in arenas}
        for arena in arenas:
            arena.poison(NAN_POISON)
        workspace.finish()
        runner.rehearse([Placed(given, [*a.layout.outputs.values()], a.layout.scratch) for a, given in calls.items()])
        for number in range(_MOST + len(decoys)):
            chosen = SystemRandom().sample(arenas, min(count, _WITNESSES))
            drawn = {arena: next(stresses) if number in decoys else NORMAL for arena in chosen}
            for arena in arenas:
                examiner.draw(arena, region, shape, drawn.get(arena, NORMAL), landmarks)
                arena.poison((NAN_POISON, NUMBER_POISON)[number % 2])
            witnesses = {a: a.input_fingerprints() for a in chosen if not examiner.strays(a, region, shape, calls[a])}
            if not witnesses:
                continue
            workspace.finish()
            seconds = runner.round()
            for arena, before in witnesses.items():
                examiner.require_contained(arena, before)
                if mismatch := examiner.compare(arena, region, shape, calls[arena], drawn[arena]).mismatch:
                    raise Fault(NUMERICS, f"in a call with {drawn[arena].name} inputs, {mismatch}")
            if number not in decoys:
                yield seconds


def witnessed_timing(
    workspace: Workspace, runner: Runner, examiner: Examiner, region: Region, executable: Executable, shape: Shape
) -> Measured:
    scratch, samples = executable.program.scratch_bytes.at(shape), list[float]()
    if (size := Layout(region.signature, shape, scratch).size) > workspace.free_bytes():
        raise RunError(f"its tensors and scratch take {format_amount(size, 'B')}, more than is free", transient=True)
    runner.load([executable])
    with runner.exclusive():
        alone = _rounds(workspace, runner, examiner, region, shape, scratch, 1)
        seconds = next(alone, math.inf)
        alone.close()
        fitting = workspace.free_bytes() // 2 // size
        rotating = math.ceil(runner.rotation_bytes() / region.signature.bytes(shape))
        count = max(min(MAX_SETS, fitting, rotating, int(_ROUND_SECONDS / max(seconds, 1e-9))), 1)
        decoys = SystemRandom().sample(range(_FEWEST + _DECOYS - 1), _DECOYS)
        rounds = _rounds(workspace, runner, examiner, region, shape, scratch, count, decoys)
        deadline = time.monotonic() + _SECONDS
        for seconds in rounds:
            samples.append(seconds)
            if len(samples) >= _FEWEST and time.monotonic() > deadline:
                rounds.close()
    if not samples:
        raise RunError("no inputs were found that keep its indices in range", transient=True)
    method = f"rounds of {count} calls with cold caches, on fresh inputs, {min(count, _WITNESSES)} of each checked"
    return Measured(metrics={"latency": summarised(samples, "s")}, samples={"latency": tuple(samples)}, method=method)
