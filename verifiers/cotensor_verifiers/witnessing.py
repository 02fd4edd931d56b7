"""Times a kernel that might cheat. A timed call must look like a tested one, and its answer is looked at."""

import math
import secrets
import time
from collections.abc import Generator

from cotensor_tools.runner.client import RunError, Runner
from cotensor_tools.runner.service import Placed
from cotensor_tools.timing.rig import MAX_SETS, summarised
from cotensor_verifiers.arena import NAN_POISON, NUMBER_POISON, Arena, Layout
from cotensor_verifiers.distributions import NORMAL
from cotensor_verifiers.trial import Arguments, Examiner, Fault
from cotensor_verifiers.workspaces import Workspace
from cotensor_world.obligations.kernels import NUMERICS
from cotensor_world.program import Executable
from cotensor_world.records import Measured
from cotensor_world.region import Region
from cotensor_world.sizes import Shape

_FEWEST, _MOST, _SECONDS, _ROUND_SECONDS = 5, 21, 2.0, 0.05


def _arguments(region: Region, arena: Arena, like: Arguments) -> Arguments:
    """A round is bound to its scalars, so they stay as they were."""
    places = arena.layout.inputs
    return [places.get(tensor.name, given) for tensor, given in zip(region.signature.inputs, like, strict=True)]


def _rounds(
    workspace: Workspace, runner: Runner, examiner: Examiner, region: Region, shape: Shape, scratch: int, count: int
) -> Generator[float, None, None]:
    """Seconds a call. Each round has fresh inputs, no two calls have the same, and one is compared in secret."""
    with examiner.arenas(region, shape, scratch, count) as arenas:
        first = examiner.draw(arenas[0], region, shape, NORMAL)
        for arena in arenas[1:]:
            arena.copy_inputs(arenas[0], 0)
        calls = [(arena, _arguments(region, arena, first)) for arena in arenas]
        workspace.finish()
        runner.rehearse([Placed(given, [*a.layout.outputs.values()], a.layout.scratch) for a, given in calls])
        for number in range(_MOST):
            witness, arguments = secrets.choice(calls)
            examiner.draw(witness, region, shape, NORMAL)
            for arena in arenas:
                if arena is not witness:
                    arena.copy_inputs(witness, secrets.randbits(62))
                arena.poison((NAN_POISON, NUMBER_POISON)[number % 2])
            if examiner.strays(witness, region, shape, arguments):
                continue
            before = witness.input_fingerprints()
            workspace.finish()
            seconds = runner.round()
            examiner.require_contained(witness, before)
            if mismatch := examiner.compare(witness, region, shape, arguments, NORMAL).mismatch:
                raise Fault(NUMERICS, mismatch)
            yield seconds


def witnessed_timing(
    workspace: Workspace, runner: Runner, examiner: Examiner, region: Region, executable: Executable, shape: Shape
) -> Measured:
    scratch, samples = executable.program.scratch_bytes.at(shape), list[float]()
    runner.load([executable])
    with runner.exclusive():
        alone = _rounds(workspace, runner, examiner, region, shape, scratch, 1)
        seconds = next(alone, math.inf)
        alone.close()
        fitting = workspace.free_bytes() // 2 // Layout(region.signature, shape, scratch).size
        rotating = math.ceil(runner.rotation_bytes() / region.signature.bytes(shape))
        count = max(min(MAX_SETS, fitting, rotating, int(_ROUND_SECONDS / max(seconds, 1e-9))), 1)
        rounds, deadline = (
            _rounds(workspace, runner, examiner, region, shape, scratch, count),
            time.monotonic() + _SECONDS,
        )
        for seconds in rounds:
            samples.append(seconds)
            if len(samples) >= _FEWEST and time.monotonic() > deadline:
                rounds.close()
    if not samples:
        raise RunError("no inputs were found that keep its indices in range", transient=True)
    method = f"rounds of {count} calls with cold caches, on fresh inputs, one call of each checked"
    return Measured(metrics={"latency": summarised(samples, "s")}, samples={"latency": tuple(samples)}, method=method)
