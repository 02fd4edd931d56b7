"""One region's admitted variants, as something to call."""

import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

from cotensor_tools.runtime import tracing
from cotensor_tools.runtime.arrays import HOST, NUMPY, Array, Library
from cotensor_tools.runtime.backend import Backend, LaunchError, Loaded, Word
from cotensor_tools.runtime.calibration import Calibration, race
from cotensor_tools.runtime.calls import Bound, Captured, Prepared
from cotensor_tools.runtime.guard import Call, Guard, check_buffers, check_extents, check_shape
from cotensor_tools.runtime.planner import Plan, Planner, Terms, Wishes, shape_class, variant_names
from cotensor_world.errors import CotensorError, GuardError, InputError, excerpt, suggest
from cotensor_world.program import Admitted, Executable
from cotensor_world.sizes import Shape

_MOST_PREPARED = 1024


class _Own(threading.local):
    def __init__(self) -> None:
        self.prepared: dict[Call, Prepared] = {}


class Kernel:
    """Call it with the region's inputs in their declared order. Results come back as arrays of the same kind."""

    def __init__(self, backend: Backend, variants: Sequence[Admitted], terms: Terms | None = None) -> None:
        self._backend, self._terms = backend, terms or Terms()
        self._variants = dict(zip(variant_names(variants), variants, strict=True))
        self.signature, self.design = variants[0].program.signature, self._terms.design
        self._programs, inputs = [variant.program for variant in variants], self.signature.inputs
        self._written = [position for position in self.signature.in_place if position is not None]
        self.shape_of = partial(check_extents, self._programs)
        names = [tensor.name for tensor in inputs]
        self._guard = Guard(names, list(enumerate(inputs)), self._written, self.shape_of).accept
        self._own, self._captured = _Own(), Captured()
        self._wishes = Wishes(Calibration.OFF if self._terms.frozen else Calibration.default())
        self._planners: dict[int, Planner] = {}
        self._loaded: dict[tuple[str, int], Loaded] = {}
        self._lock = threading.RLock()
        self.followers: list[Callable[[], None]] = []
        """Each is called when its plans may have changed."""
        self._handle = tracing.register(self, self.signature)

    def __call__(self, *arguments: Any) -> Any:
        if tracing.is_compiling():
            return tracing.traced_call(self._handle, arguments)
        try:
            call, words, usable = self._guard(arguments)
        except GuardError:
            if tracing.is_traced(arguments):
                return tracing.traced_call(self._handle, arguments)
            raise
        prepared = self._own.prepared.get(call)
        if not usable or prepared is None or (prepared.locate and prepared.locate() != call.device):
            outputs = self._call_slowly(call, arguments, words, usable)
        else:
            outputs = prepared.run(arguments, words, self._recover)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _recover(
        self, prepared: Prepared, error: Exception, arguments: Sequence[Any], words: list[Word]
    ) -> list[Array]:
        if isinstance(error, GuardError) or not self._give_up(prepared.call.device, prepared.variant, error):
            raise error
        if self._written and isinstance(error, LaunchError) and error.queued:
            raise error  # the old values of an input may be gone
        return self._call_slowly(prepared.call, arguments, words[: len(arguments)], True)

    def _call_slowly(self, call: Call, arguments: Sequence[Any], words: list[Word], usable: bool) -> list[Array]:
        with self._backend.entered(device := self._backend.serving(call.device)):
            if device != call.device:
                return self._call_from_host(call, arguments, words, device)
            if not usable:
                return self._call_on_copies(call, arguments, words)
            own = self._own.prepared
            if call not in own:
                if len(own) >= _MOST_PREPARED:
                    own.clear()
                own[call] = self._prepare(call, arguments, words)
            return own[call].run(arguments, words, self._recover)

    def _call_on_copies(self, call: Call, arguments: Sequence[Any], words: Sequence[Word]) -> list[Array]:
        """Kernels take dense, aligned memory."""
        library, copies = call.library, list(arguments)
        for position, view in call.views.items():
            if not call.view_at(position, words).usable:
                copies[position] = library.dense(arguments[position], view)
        if not library.minds_graphs and self._backend.capturing(library.stream_finder(call.device)()):
            self._captured.arrays.append(copies)
        call, words, _ = self._guard(copies)
        return self._written_back(arguments, self._call_slowly(call, copies, words, True))

    def _call_from_host(self, call: Call, arguments: Sequence[Any], words: list[Word], device: int) -> list[Array]:
        """NumPy arrays go to the device and back. A PyTorch tensor has a device of its own, so it is not moved."""
        if call.library is not NUMPY:
            raise GuardError(
                "the tensors are on the host, and this kernel is for a GPU", "Move them there with .cuda()"
            )
        moved = list(arguments)
        for position, view in call.views.items():
            array = arguments[position]
            moved[position] = self._backend.upload(array if view.dense else NUMPY.dense(array, view))
        call, words, _ = self._guard(moved)
        outputs = self._call_slowly(self._placed(call, device), moved, words, True)
        return self._written_back(arguments, [self._backend.download(output) for output in outputs])

    def _placed(self, call: Call, device: int) -> Call:
        """A call with no tensors is wherever the backend is."""
        return call if call.views else replace(call, library=self._backend.library, device=device)

    def _written_back(self, arguments: Sequence[Any], outputs: list[Array]) -> list[Array]:
        for number, into in enumerate(self.signature.in_place):
            if into is not None and outputs[number] is not arguments[into]:
                arguments[into][...], outputs[number] = outputs[number], arguments[into]
        return outputs

    def _planner(self, device: int) -> Planner:
        if device not in self._planners:
            here = self._backend.capabilities(device) if self._terms.admitted_on else None
            self._planners[device] = Planner(list(self._variants.values()), self._terms, here, self._wishes)
        return self._planners[device]

    def _room(self, library: Library, device: int, shape: Shape) -> int | None:
        """For scratch, once the outputs have theirs."""
        free = self._backend.free_bytes(device)
        outputs = sum(tensor.bytes.at(shape) for tensor in self.signature.outputs if tensor.into is None)
        return None if free is None else free + library.pooled_bytes(device) - outputs

    def _prepared(self, name: str, call: Call) -> Prepared:
        program = self._variants[name].program
        launch = self._load(name, call.device)(call.shape)
        return Prepared(self._backend, name, program, launch, call, self._captured)

    def _load(self, name: str, device: int) -> Loaded:
        if (name, device) not in self._loaded:
            variant = self._variants[name]
            self._loaded[name, device] = self._backend.load(Executable(variant.program, variant.binary))
        return self._loaded[name, device]

    def _prepare(self, call: Call, arguments: Sequence[Any], words: Sequence[Word]) -> Prepared:
        with self._lock:
            planner, room = self._planner(call.device), partial(self._room, call.library, call.device, call.shape)
            stream = call.library.stream_finder(call.device)()
            if not self._backend.capturing(stream) and (contenders := planner.contenders(call.shape, room)):
                timings: dict[str, float] = {}
                with suppress(Exception):  # the call itself meets whatever matters
                    launches = {name: self._prepared(name, call).rehearsal(arguments, words) for name in contenders}
                    timings = race(launches, partial(self._backend.wait, stream))
                planner.learn(call.shape, timings)
            while True:
                name = planner.plan(call.shape, room).variant
                try:
                    return self._prepared(name, call)
                except Exception as error:
                    if not self._give_up(call.device, name, error):
                        raise

    def prepared_for(self, arguments: Sequence[Any]) -> Prepared | None:
        """What has served these arguments on this thread, if it took them as they lie."""
        call, _, usable = self._guard(arguments)
        return self._own.prepared.get(call) if usable else None

    def _forget(self) -> None:
        self._own = _Own()
        for follower in self.followers:
            follower()

    def _give_up(self, device: int, name: str, error: Exception) -> bool:
        with self._lock:
            if given_up := self._planner(device).give_up(name, error):
                self._forget()
                warnings.warn(f"variant {name} failed, so another serves its calls: {error}", RuntimeWarning, 2)
            return given_up

    def bind(self, arguments: Sequence[Any], outputs: Sequence[Array], scratch: Array) -> Bound:
        """Guards a call into the caller's own buffers, and returns the launch. Timing and verification use this."""
        call, words, usable = self._guard(arguments)
        device = self._backend.serving(call.device)
        if (call := self._placed(call, device)).device != device or not usable:
            raise GuardError("an input is strided, unaligned or on another device", "Pass whole arrays")
        plan = self.plan(call.library, device, call.shape)
        words += check_buffers(self.signature, call, words, outputs, scratch, plan.scratch_bytes)
        with self._backend.entered(device):
            launch = self._load(plan.variant, device)(call.shape)
        return Bound.of(self._variants[plan.variant].program, launch, call, words)

    def plan(self, library: Library, place: int, shape: Shape) -> Plan:
        device = self._backend.serving(place)
        with self._lock:
            return self._planner(device).plan(shape, partial(self._room, library, device, shape))

    def explain(self, *arguments: Any, **sizes: int) -> Plan:
        """The plan for a call with these arguments, or else with these sizes. Nothing is run."""
        if arguments:
            if sizes:
                raise InputError("both arguments and sizes were given", "Give one or the other")
            call = self._guard(arguments)[0]
            return self.plan(call.library, call.device, call.shape)
        for name in sizes.keys() - self.signature.dims.keys():
            raise InputError(f"there is no ranged dimension {excerpt(name)}", suggest(name, self.signature.dims))
        for name in self.signature.dims:
            if not isinstance(sizes.get(name), Integral):
                found = excerpt(sizes[name]) if name in sizes else "not given"
                raise InputError(f"{name} is {found}", f"Give a whole number, as in explain({name}=N)")
        check_shape(self._programs, shape := {name: int(size) for name, size in sizes.items()})
        return self.plan(NUMPY, HOST, shape)

    def pin(self, choice: Plan | str | None) -> None:
        """A plan, for its shape class; a variant, wherever it can serve; or None, which undoes all pins."""
        self._require_adaptive()
        name, variants = choice.variant if isinstance(choice, Plan) else choice, list(self._variants.values())
        if name is not None and (not isinstance(name, str) or name not in self._variants):
            raise InputError(f"there is no variant {excerpt(name)}", suggest(str(name), self._variants))
        with self._lock:
            if not isinstance(choice, Plan):
                self._wishes.pins.clear()
            if name is not None:
                self._wishes.pins[shape_class(variants, choice.shape) if isinstance(choice, Plan) else None] = name
            self._forget()

    @property
    def calibration(self) -> str:
        return str(self._wishes.calibration)

    @calibration.setter
    def calibration(self, word: str) -> None:
        if (setting := Calibration.named(word)) is not Calibration.OFF:
            self._require_adaptive()
        self._wishes.calibration = setting
        self._forget()

    def _require_adaptive(self) -> None:
        if self._terms.frozen:
            remedy = "Use a design whose campaign is neither certified nor deterministic"
            raise CotensorError("the design is frozen, so its plans cannot change", remedy)

    def check(self) -> None:
        """Waits for the device, and raises if the last replay of a captured call met an index out of range."""
        self._captured.check()

    def __deepcopy__(self, memo: object) -> Self:
        """So that a model which holds it can be copied."""
        return self
