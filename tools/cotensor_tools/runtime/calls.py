"""A guarded and planned call, ready to be made: its buffers, its launch and its flag."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cotensor_tools.runtime.arrays import Array
from cotensor_tools.runtime.backend import Backend, Launcher, Word
from cotensor_tools.runtime.flag import Flag
from cotensor_tools.runtime.guard import Call
from cotensor_world.dtypes import DType
from cotensor_world.program import Program


@dataclass(frozen=True)
class Bound:
    """A call into given buffers. Calling it queues the launches, and does not wait for them."""

    _launch: Launcher
    _words: Sequence[Word]
    _stream: Callable[[], int]
    _flag: Flag | None

    @staticmethod
    def of(program: Program, launch: Launcher, call: Call, words: Sequence[Word]) -> "Bound":
        stream = call.library.stream_finder(call.device)
        return Bound(
            launch, words, stream, Flag(words[-1], call.device, program.takes, call.shape) if program.takes else None
        )

    def __call__(self) -> None:
        stream = self._stream()
        if self._flag:
            self._flag.clear(stream)
        self._launch(self._words, stream)

    def check(self) -> None:
        """Raises if the last launch met an index out of range. It waits for the stream, if the region has a take."""
        if self._flag:
            self._flag.check(self._stream())


class Captured:
    """What the calls that went into graphs still need. A replay uses their memory long after they have returned."""

    def __init__(self) -> None:
        self.arrays: list[object] = []
        self.checks: list[Callable[[], None]] = []

    def check(self) -> None:
        for check in self.checks:
            check()


class Prepared:
    """Makes calls of one kind, each with outputs and scratch of its own. For one thread only."""

    def __init__(
        self, backend: Backend, variant: str, program: Program, launch: Launcher, call: Call, captured: Captured
    ) -> None:
        library, device, signature = call.library, call.device, program.signature
        self.variant, self.locate = variant, backend.locator()
        self._backend, self.program, self.call, self._captured = backend, program, call, captured
        self.launcher, self._stream = launch, library.stream_finder(device)
        self.makers = [library.maker(tensor.extents(call.shape), tensor.dtype, device) for tensor in signature.outputs]
        self._outputs = list(zip(self.makers, signature.in_place, strict=True))
        self.scratch_bytes = program.scratch_bytes.at(call.shape)
        self._scratch = library.maker((self.scratch_bytes,), DType.I8, device) if self.scratch_bytes else None

    def run(self, arguments: Sequence[Any], words: list[Word], recover: "Recovery") -> list[Array]:
        outputs = []
        for make, into in self._outputs:
            if into is None:
                array, address = make()
            else:
                array, address = arguments[into], words[into]
                self.call.library.note_write(array)
            outputs.append(array)
            words.append(address)
        try:
            if self._scratch is None:
                words.append(0)
                self.launcher(words, self._stream())
            else:
                self._launch_with(*self._scratch(), words)
        except Exception as error:
            return recover(self, error, arguments, words)
        return outputs

    def _launch_with(self, scratch: Array, address: int, words: list[Word]) -> None:
        stream, takes, call = self._stream(), self.program.takes, self.call
        words.append(address)
        captured = (takes or not call.library.minds_graphs) and self._backend.capturing(stream)
        if captured:
            self._captured.arrays.append(scratch)
        if not takes:
            return self.launcher(words, stream)
        (flag := Flag(address, call.device, takes, call.shape)).clear(stream)
        self.launcher(words, stream)
        return self._captured.checks.append(flag.captured_check(stream)) if captured else flag.check(stream)

    def rehearsal(self, arguments: Sequence[Any], words: Sequence[Word]) -> Callable[[], None]:
        """The same launch, on copies of whatever it would overwrite. It minds no flag."""
        library, arguments, words = self.call.library, list(arguments), list(words)
        for _, into in self._outputs:
            if into is not None:
                arguments[into] = library.dense(arguments[into], self.call.views[into])
                words[into] = library.view(arguments[into]).pointer
        made = [make() if into is None else (arguments[into], words[into]) for make, into in self._outputs]
        made.append(self._scratch() if self._scratch else (None, 0))
        return lambda: self.launcher([*words, *(address for _, address in made)], self._stream())


Recovery = Callable[[Prepared, Exception, Sequence[Any], list[Word]], list[Array]]
"""Makes a call another way after its launch has failed, or raises."""
