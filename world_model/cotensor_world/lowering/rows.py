"""What the schedules of a row-wise stage have in common on every target."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from enum import StrEnum, auto

from cotensor_world.contract import Choice
from cotensor_world.lowering.kernel import Domains, Kernel, choice, instructions, powers_of_two
from cotensor_world.lowering.lanes import SizedStage
from cotensor_world.lowering.stage import Pass, Reducer, Stage
from cotensor_world.sizes import Shape, Size
from cotensor_world.space import Condition, Config, DesignLayer, Variable

SAFE_CHAIN = 256
"""Up to this many additions in a row always stay within the tolerance's 16 * sqrt(n)."""
_REDUCER_OPERATIONS = {Reducer.SUMEXP: 7, Reducer.SQUARES: 6, Reducer.ARGMAX: 5}


class Keep(StrEnum):
    """Where a row waits between passes."""

    REREAD = auto()
    REGISTERS = auto()
    SHARED = auto()
    CACHE = auto()


def operations(sweep: Pass) -> int:
    """Roughly, the instructions for one element."""
    work = instructions(sweep.values) + len(sweep.stores) + len(sweep.tallies)
    return work + sum(_REDUCER_OPERATIONS.get(reduction.reducer, 1) for reduction in sweep.reductions)


class RowKernel(Kernel):
    COSTS_SCRATCH, ANCHORS = ("split",), ("keep",)
    stage: Stage
    sized: SizedStage

    def __init__(self, sized: SizedStage, config: Config) -> None:
        super().__init__(sized.stage, sized, config)
        self.vector, self.split = int(self.config["vector"]), int(self.config["split"])
        self.threads, self.keep = int(self.config["threads"]), Keep(str(self.config["keep"]))
        self.prefetch, self.streaming = bool(self.config["prefetch"]), bool(self.config["streaming"])
        self.body = self.stage.body(bool(self.config["one_pass"]))
        self.ragged = sized.ragged(self.vector)

    @property
    @abstractmethod
    def partials(self) -> int:
        """How many rows of partial results its tallies leave."""

    @property
    def tallied(self) -> int:
        return self.partials if self.stage.tallies else 0

    def operations(self, shape: Shape) -> int:
        return self.stage.elements.at(shape) * sum(map(operations, self.body.passes))

    def starts(self, domains: Domains) -> list[dict[str, Choice]]:
        return [{"keep": place} for place in domains.get("keep", ())] or [{}]

    @property
    def reread_bytes(self) -> int:
        """What the passes after the first load again, if nothing is kept."""
        streamed = ((n - 1) * v.dtype.bytes for v, n in self.body.uses.items() if v.load and self.sized.streams(v.load))
        return sum(streamed) * self.sized.rows * self.sized.cols

    @property
    def scratch(self) -> Mapping[Hashable, Size]:
        """Where the parts of each split reduction meet."""
        return {r: self.stage.rows * self.split * r.state_bytes for r in self.body.reductions if self.split > 1}

    def tally_violations(self) -> Iterator[tuple[str, str]]:
        if self.stage.tallies and self.sized.rows > SAFE_CHAIN * self.partials**2:
            yield "accuracy", f"{self.sized.rows} rows in {self.partials} running sums would round too often"

    @property
    def phases(self) -> range:
        """A split reduction takes one phase for each reducing pass, and one to finish."""
        return range(self.body.levels + 1 if self.split > 1 else 1)


def shared_variables(kernel: RowKernel, splits: int) -> list[Variable]:
    """The choices that every target has."""
    stage, compiler = kernel.stage, DesignLayer.COMPILER
    found = []
    if stage.has_one_pass_form:
        found.append(choice("one_pass", compiler, (False, True), "softmax or variance without a pass of its own"))
    if stage.reduces and not stage.tallies:
        split = choice("split", compiler, powers_of_two(1, splits), "parts of a reduction, joined through scratch")
        alone = Condition("keep", (None, Keep.REREAD.value)), Condition("cluster", (None, 1))
        found.append(replace(split, under=alone))
    if stage.stores:
        found.append(choice("streaming", DesignLayer.KERNEL, (False, True), "keep data used once out of the cache"))
    return found
