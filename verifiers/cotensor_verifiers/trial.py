"""Runs one variant on fresh inputs in the runner process, and examines what it left behind."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from cotensor_tools.runner.client import Runner
from cotensor_tools.runner.service import Placed, Placement
from cotensor_tools.timing.rig import Setting
from cotensor_verifiers.arena import NAN_POISON, NUMBER_POISON, SURROUNDINGS, Arena, Layout
from cotensor_verifiers.boxes import Box, pieces, tiling
from cotensor_verifiers.comparison import Comparison, Readers, compare, portions
from cotensor_verifiers.distributions import NORMAL, Distribution, distributions_for
from cotensor_verifiers.draws import Landmarks, Source
from cotensor_verifiers.envelopes import probe_envelope
from cotensor_verifiers.reference import Reference
from cotensor_verifiers.shapes import work
from cotensor_verifiers.workspaces import Workspace
from cotensor_world.contract import Tolerance
from cotensor_world.dtypes import DType
from cotensor_world.obligations import Obligation
from cotensor_world.obligations.kernels import GUARD, MEMORY, NUMERICS, REPEATS
from cotensor_world.program import ALIGNMENT, Executable
from cotensor_world.region import Region
from cotensor_world.sizes import Shape

LAUNCHES, _FEWEST_PIECES = len(SURROUNDINGS), 4
_LATER = "Look for a race, or a read of memory that it has not written or that lies outside an input"
Arguments = list[Placement | float | int]


class Fault(Exception):
    """A kernel broke an obligation."""

    def __init__(self, obligation: Obligation, detail: str) -> None:
        super().__init__(detail)
        self.obligation = obligation


@dataclass
class Findings:
    evidence_for: set[str] = field(default_factory=set)
    """The outputs that this draw says something about."""
    elements: int = 0
    repeatable: bool = True


class Examiner:
    def __init__(self, workspace: Workspace, runner: Runner, tolerances: Mapping[str, Tolerance], seed: int) -> None:
        self._workspace, self._runner, self._tolerances = workspace, runner, tolerances
        self.xp, self.exclusive = workspace.xp, runner.exclusive
        self._source = Source(workspace.xp, seed, workspace.piece)
        self.generator = self._source.generator
        self._keys = (self._source.uniform(workspace.piece) * 2.0**52).astype(workspace.xp.int64) * 2047 | 1

    @contextmanager
    def arena(self, region: Region, shape: Shape, scratch_bytes: int, skewed: bool = False) -> Iterator[Arena]:
        with self.arenas(region, shape, scratch_bytes, 1, skewed) as (arena,):
            yield arena

    @contextmanager
    def arenas(
        self, region: Region, shape: Shape, scratch_bytes: int, count: int, skewed: bool = False
    ) -> Iterator[list[Arena]]:
        each = Layout(region.signature, shape, scratch_bytes, 0, skewed).size
        layouts = [Layout(region.signature, shape, scratch_bytes, each * number, skewed) for number in range(count)]
        with self._workspace.shared(each * count) as (memory, handle), self._runner.attached(handle, each * count):
            yield [Arena(self._workspace.xp, memory, layout, self._keys) for layout in layouts]

    def draw(
        self,
        arena: Arena,
        region: Region,
        shape: Shape,
        distribution: Distribution,
        landmarks: Landmarks | None = None,
        ends: int | None = None,
    ) -> Arguments:
        """Given `ends`, only so many elements at each end of a tensor are drawn. One value fills the rest."""
        arguments: Arguments = []
        landmarks = landmarks or Landmarks.of(region, shape)
        largest = max((math.prod(place.shape) for place in arena.layout.inputs.values()), default=0)
        for tensor in region.signature.inputs:
            if not (place := arena.layout.inputs.get(tensor.name)):
                arguments.append(self._source.scalar(tensor, distribution, landmarks))
                continue
            count, piece = math.prod(place.shape), self._workspace.piece
            own = distribution if distribution.everywhere or 4 * count > largest else NORMAL
            values = partial(self._source.values, tensor, place.shape, own, landmarks)
            parts = [range(count)]
            if ends and count > 2 * ends:
                parts = [range(ends), range(count - ends, count)]
                arena.write(place, range(ends, count - ends), values(range(ends, ends + 1)))
            for part in parts:
                for span in (part[start : start + piece] for start in range(0, len(part), piece)):
                    arena.write(place, span, values(span))
            arguments.append(place)
        return arguments

    def _readers(self, arena: Arena, region: Region, arguments: Arguments) -> Readers:
        xp, inputs = self._workspace.xp, {}
        for tensor, argument in zip(region.signature.inputs, arguments, strict=True):
            if isinstance(argument, Placement):
                inputs[tensor.name] = arena.reader(argument)
            else:
                inputs[tensor.name] = {(): xp.asarray(np.array(argument))}.__getitem__  # type: ignore[assignment]
        return inputs

    def reference(self, arena: Arena, region: Region, shape: Shape, arguments: Arguments) -> Reference:
        return Reference(self._workspace.xp, shape, self._readers(arena, region, arguments), self._workspace.piece)

    def compare(
        self,
        arena: Arena,
        region: Region,
        shape: Shape,
        arguments: Arguments,
        distribution: Distribution,
        share: float = 1.0,
        boxes: Callable[[Sequence[int]], Iterable[Box]] | None = None,
    ) -> Comparison:
        """`boxes` are for a draw that is random only there."""
        xp, inputs = self._workspace.xp, self._readers(arena, region, arguments)
        outputs = {name: arena.reader(place, output=True) for name, place in arena.layout.outputs.items()}
        piece = max(self._workspace.piece // -(-len(region.nodes) // 64), 1 << 12)

        def sample(extents: Sequence[int]) -> Iterable[Box]:
            found = list(portions(region, extents, piece))
            count = math.ceil(len(found) * share)
            chosen = self.generator.permutation(len(found))[: max(count, _FEWEST_PIECES)].tolist()
            return (found[number] for number in sorted({0, *chosen, len(found) - 1}))

        return compare(
            xp,
            region,
            shape,
            inputs,
            outputs,
            self._tolerances,
            piece,
            strict=distribution.ordinary,
            random=distribution is NORMAL and boxes is None,
            boxes=boxes or (sample if share < 1 else None),
        )

    def launch(self, arena: Arena, arguments: Arguments, poison: int, setting: Setting = Setting.PLAIN) -> str | None:
        arena.poison(poison)
        self._workspace.finish()
        call = Placed(arguments, list(arena.layout.outputs.values()), arena.layout.scratch)
        return self._runner.launch(call, setting)

    def _run(self, arena: Arena, arguments: Arguments, poison: int, setting: Setting = Setting.PLAIN) -> None:
        if refusal := self.launch(arena, arguments, poison, setting):
            raise Fault(GUARD, f"a call within the contract was refused: {refusal}")

    def strays(self, arena: Arena, region: Region, shape: Shape, arguments: Arguments) -> bool:
        """Whether an index may be out of range. Such a call is outside the contract, and says nothing."""
        reference = self.reference(arena, region, shape, arguments)
        return any(reference.strays(take, surely=False) for take in region.takes)

    @staticmethod
    def require_contained(arena: Arena, before: Mapping[str, tuple[int, ...]]) -> None:
        """`before` are the fingerprints that its inputs had."""
        if breach := arena.breach():
            raise Fault(MEMORY, breach)
        if changed := [name for name, now in arena.input_fingerprints().items() if now != before[name]]:
            raise Fault(MEMORY, f"it changed its input {changed[0]}")

    def examine(
        self, arena: Arena, region: Region, shape: Shape, distribution: Distribution, share: float = 1.0
    ) -> Findings:
        """Draws inputs and launches the loaded kernel on them several times. Raises at the first fault.

        Only a `share` of the first result is compared. One that differs from it, as where an element is never
        written, is compared whole.
        """
        layout, findings = arena.layout, Findings()
        with self._runner.exclusive():
            arguments = self.draw(arena, region, shape, distribution)
            if self.strays(arena, region, shape, arguments):
                return findings
            before = arena.input_fingerprints()
            checked = set()
            for launch in range(LAUNCHES):
                arena.surround_inputs(SURROUNDINGS[launch])
                self._run(arena, arguments, (NAN_POISON, NUMBER_POISON)[launch % 2])
                self.require_contained(arena, before)
                # The same bits need no second comparison.
                if (result := tuple(map(arena.fingerprint, layout.outputs.values()))) not in checked:
                    comparison = self.compare(arena, region, shape, arguments, distribution, 1.0 if launch else share)
                    if comparison.mismatch:
                        later = f"on launch {launch + 1}, {comparison.mismatch}. {_LATER}"
                        raise Fault(REPEATS, later) if launch else Fault(NUMERICS, comparison.mismatch)
                    findings.evidence_for = {name for name, weight in comparison.weights.items() if weight.is_evidence}
                    findings.elements = sum(weight.elements for weight in comparison.weights.values())
                    checked.add(result)
        findings.repeatable = len(checked) == 1
        return findings

    def examine_in(self, setting: Setting, arena: Arena, region: Region, shape: Shape) -> None:
        """One launch on normal inputs, in surroundings that a caller's might have."""
        with self._runner.exclusive():
            arguments = self.draw(arena, region, shape, NORMAL)
            if not self.strays(arena, region, shape, arguments):
                self._run(arena, arguments, NAN_POISON, setting)
                if mismatch := self.compare(arena, region, shape, arguments, NORMAL).mismatch:
                    raise Fault(NUMERICS, mismatch)

    def examine_ends(self, arena: Arena, region: Region, shape: Shape) -> int:
        """One launch, of which only the outputs' ends are compared. It returns the number of elements in those."""
        drawn = self._workspace.allowance.small

        def ends(extents: Sequence[int]) -> Iterator[Box]:
            total = math.prod(extents)
            count = min(total * drawn // work(region, shape), total // 2)
            for span in filter(None, (range(count), range(total - count, total))):
                yield from (part for box in tiling(span, extents) for part in pieces(box, self._workspace.piece))

        with self._runner.exclusive():
            arguments = self.draw(arena, region, shape, NORMAL, ends=drawn)
            if self.strays(arena, region, shape, arguments):
                return 0
            self._run(arena, arguments, NAN_POISON, Setting.PATIENT)
            if breach := arena.breach():
                raise Fault(MEMORY, breach)
            comparison = self.compare(arena, region, shape, arguments, NORMAL, boxes=ends)
        if comparison.mismatch:
            raise Fault(NUMERICS, comparison.mismatch)
        return sum(weight.elements for weight in comparison.weights.values())

    def probe_guard(self, arena: Arena, region: Region, shape: Shape, executable: Executable) -> int:
        """Makes wrong calls, and returns how many. Raises if one is accepted or writes."""
        refused, fault = probe_envelope(executable, shape)
        if fault:
            raise Fault(GUARD, fault)
        arguments = self.draw(arena, region, shape, NORMAL)
        wrong: dict[str, Arguments] = {"an extra argument": [*arguments, 0]}
        for position, (tensor, given) in enumerate(zip(region.signature.inputs, arguments, strict=True)):
            changed: dict[str, Placement | float | int] = {}
            if isinstance(given, Placement):
                changed["type"] = replace(given, dtype=DType.BOOL if given.dtype is DType.I8 else DType.I8)
                changed["rank"] = replace(given, shape=(*given.shape, 1))
                changed["extent"] = replace(given, shape=(*given.shape[:-1], 0))
                changed["alignment"] = replace(given, offset=given.offset + given.dtype.bytes)
                if given.shape[-1] > 1:
                    changed["strides"] = replace(given, broadcast=True)
                # Only its end, as all of a large input would not fit behind a small output.
                reach = (tensor.bytes.at(shape) - 1) // ALIGNMENT * ALIGNMENT
                output = next(iter(arena.layout.outputs.values()))
                if (moved := replace(given, offset=max(output.offset - reach, 0))) != given:
                    changed["place, over an output"] = moved
            elif tensor.max is not None and tensor.dtype.is_float:
                changed["range"] = math.inf
            for what, value in changed.items():
                wrong[f"{tensor.name} of the wrong {what}"] = [*arguments[:position], value, *arguments[position + 1 :]]
        arena.poison(NUMBER_POISON)
        untouched = list(map(arena.fingerprint, arena.layout.outputs.values()))
        outputs, scratch = list(arena.layout.outputs.values()), arena.layout.scratch
        calls = {description: Placed(given, outputs, scratch) for description, given in wrong.items()}
        if needed := executable.program.scratch_bytes.at(shape):
            calls["too little scratch"] = Placed(arguments, outputs, replace(scratch, shape=(needed - 1,)))
        self._workspace.finish()
        for description, call in calls.items():
            if self._runner.launch(call, Setting.PLAIN) is None:
                raise Fault(GUARD, f"a call with {description} was accepted")
            if list(map(arena.fingerprint, arena.layout.outputs.values())) != untouched:
                raise Fault(GUARD, f"a call with {description} wrote before it was refused")
        return len(calls) + refused

    def rehearse(self, region: Region, shape: Shape) -> None:
        """Does the verifier's own part of a trial, with no kernel, so that CuPy has compiled it before it is needed."""
        layout = Layout(region.signature, shape, 0)
        with self._workspace.shared(layout.size) as (memory, _), suppress(MemoryError):
            arena = Arena(self._workspace.xp, memory, layout, self._keys)
            arena.poison(0)
            arena.breach()
            for distribution in distributions_for(region):
                self.compare(arena, region, shape, self.draw(arena, region, shape, distribution), distribution)
            for place in layout.outputs.values():
                arena.fingerprint(place)
