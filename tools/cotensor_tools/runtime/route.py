"""A chain's launches for one kind of call, laid out once. A later such call is guarded once, and allocates little."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from cotensor_tools.runtime.arrays import Array
from cotensor_tools.runtime.backend import Backend, Launcher, LaunchError, Word
from cotensor_tools.runtime.calls import Prepared
from cotensor_tools.runtime.guard import Call
from cotensor_world.dtypes import DType
from cotensor_world.wiring import Wiring

_SPACING = 512
_Home = tuple[int, int]
"""Names some memory: an argument's, as (-1, its position); a step's output, or as (step, -1) its scratch."""


class _Need(NamedTuple):
    bytes: int
    first: int
    last: int
    """The steps between which it holds something."""


def _packed(needs: Mapping[_Home, _Need]) -> tuple[dict[_Home, int], int]:
    """Offsets, and the bytes in all. Two share bytes only if no step uses both."""
    spans: dict[_Home, range] = {}
    for home, need in sorted(needs.items(), key=lambda item: -item[1].bytes):
        size, start = -(-need.bytes // _SPACING) * _SPACING, 0
        rivals = (
            span for other, span in spans.items() if need.first <= needs[other].last and needs[other].first <= need.last
        )
        for span in sorted(rivals, key=lambda span: span.start):
            start = start if start + size <= span.start else max(start, span.stop)
        spans[home] = range(start, start + size)
    return {home: span.start for home, span in spans.items()}, max((span.stop for span in spans.values()), default=0)


class Route:
    """What only passes between steps lies in one block with their scratch, which each call has to itself."""

    def __init__(
        self, backend: Backend, wiring: Wiring, call: Call, steps: Sequence[Prepared], kept: list[object]
    ) -> None:
        """`steps` have just served such a call. Memory that a captured graph needs is added to `kept`."""
        homes: dict[str, _Home] = {name: (-1, at) for at, name in enumerate(wiring.inputs)}
        needs, makers, used, written = dict[_Home, _Need](), {}, [], []
        self._first_write = len(steps)
        for number, (step, prepared) in enumerate(zip(wiring.steps, steps, strict=True)):
            taken, signature = [homes[name] for name in step.arguments], prepared.program.signature
            for at, (name, tensor, into) in enumerate(
                zip(step.results, signature.outputs, signature.in_place, strict=True)
            ):
                homes[name] = (number, at) if into is None else taken[into]
                if into is None:
                    needs[number, at] = _Need(tensor.bytes.at(prepared.call.shape), number, number)
                    makers[number, at] = prepared.makers[at]
                elif taken[into][0] < 0:
                    written.append(taken[into][1])
                    self._first_write = min(self._first_write, number)
            needs[number, -1] = _Need(prepared.scratch_bytes, number, number)
            needs |= {home: needs[home]._replace(last=number) for home in taken if home in needs}
            used.append([*taken, *(homes[name] for name in step.results), (number, -1)])
        fresh = list(dict.fromkeys(home for name in wiring.outputs if (home := homes[name]) in needs))
        offsets, size = _packed({home: need for home, need in needs.items() if home not in fresh})
        places = {
            home: at for at, home in enumerate([*((-1, at) for at in range(len(wiring.inputs))), *fresh, *offsets])
        }
        self._makers, self._offsets, self._written = [makers[home] for home in fresh], [*offsets.values()], written
        self._block = call.library.maker((size,), DType.I8, call.device) if size else lambda: (None, 0)
        self._launches: list[tuple[Launcher, Callable[[Sequence[Word]], Sequence[Word]]]] = [
            (prepared.launcher, itemgetter(*(places[home] for home in some)))
            for prepared, some in zip(steps, used, strict=True)
        ]
        self._results = itemgetter(*(places[homes[name]] for name in wiring.outputs))
        self._backend, self._library, self._kept = backend, call.library, kept
        self._stream, self.locate = call.library.stream_finder(call.device), backend.locator()

    def __call__(self, arguments: Sequence[Any], words: list[Word]) -> Array | tuple[Array, ...] | None:
        """None if it failed before it could have changed an argument, so that the call can be made again."""
        arrays, stream = [*arguments], self._stream()
        try:
            for make in self._makers:
                array, address = make()
                arrays.append(array)
                words.append(address)
            block, start = self._block()
        except (MemoryError, RuntimeError):
            return None
        words += map(start.__add__, self._offsets)
        if not self._library.minds_graphs and self._backend.capturing(stream):
            self._kept.append((block, arrays[len(arguments) :]))
        for position in self._written:
            self._library.note_write(arguments[position])
        for number, (launch, own) in enumerate(self._launches):
            try:
                launch(own(words), stream)
            except LaunchError as error:
                if number + bool(error.queued) > self._first_write:
                    raise
                return None
        return self._results(arrays)
