"""The C functions of one region: which variant serves a shape, its scratch, the guard and the launches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cotensor_tools.packing.launchers import Launcher
from cotensor_tools.packing.spelling import Interface, function, indented, integer, tried
from cotensor_tools.runtime.arrays import numpy_type
from cotensor_world.dtypes import DType
from cotensor_world.program import Program
from cotensor_world.region import Tensor

DESIGN = "const ct_design *design"


def spans(interface: Interface) -> Iterator[str]:
    """Checks the pointers. `needed` holds the bytes of scratch."""
    signature, size = interface.signature, interface.size
    inputs = [tensor for tensor in signature.inputs if tensor.shape]
    rows = [(interface.input(t.name), size(t.bytes), interface.overwritten(t)) for t in inputs]
    rows += [(interface.output(tensor), size(tensor.bytes), True) for tensor in interface.fresh_outputs]
    yield "if (needed < 0) return COTENSOR_SHAPE;"
    yield "if (scratch_bytes < needed) return COTENSOR_SCRATCH;"
    yield "const ct_span spans[] = {"
    yield from (
        f"    {{{name}, {length}, {written:d}}}," for name, length, written in [*rows, ("scratch", "needed", 1)]
    )
    yield "};"
    yield f"int status = ct_check(spans, {len(rows) + 1});"


def _rounded(value: str, dtype: DType) -> str:
    if dtype is DType.F32:
        return value
    import ml_dtypes  # only here, as its 0.7 takes over half a second to import

    form = ml_dtypes.finfo(numpy_type(dtype))
    return f"ct_rounded({value}, {form.nmant}, {form.minexp}, {dtype.largest!r})"


def _in_range(tensor: Tensor, name: str) -> str:
    dtype, ends = tensor.dtype, (tensor.min, tensor.max)
    if not dtype.is_float:
        low, high = (integer(dtype.limits[side] if end is None else int(end)) for side, end in enumerate(ends))
        return f"ct_within({name}, {low}, {high}, 1)"
    held = [None if end is None else float(np.float32(end).astype(numpy_type(dtype))) for end in ends]
    tests = (
        f"{_rounded(name, dtype)} {sign} {end!r}f"
        for sign, end in zip((">=", "<="), held, strict=True)
        if end is not None
    )
    return " && ".join(tests)


@dataclass(frozen=True)
class Calls:
    number: int
    programs: Sequence[Program]
    first_entries: Sequence[int]
    """For each program, where its entries begin among the design's."""
    launcher: Launcher

    @property
    def interface(self) -> Interface:
        return Interface(self.programs[0].signature)

    def _choice(self) -> Iterator[str]:
        interface = self.interface
        yield "int chosen = -1;"
        yield "double nearest = HUGE_VAL, distance;"
        for number, program in enumerate(self.programs):
            ranges = dict.fromkeys([*interface.signature.dims.items(), *program.envelope.items()])
            covers = (
                f"ct_within({interface.dim(name)}, {known.min}, {known.max}, {known.multiple_of})"
                for name, known in ranges
                if name in interface.signature.dims
            )
            tuned = program.tuned_for
            terms = (f"ct_distance({tuned[n]}, {interface.dim(n)})" for n in interface.signature.dims if tuned)
            yield f"if ({' && '.join(covers) or 1}) {{"
            yield f"    distance = {'HUGE_VAL' if tuned is None else ' + '.join(terms) or 0};"
            yield f"    if (chosen < 0 || distance < nearest) chosen = {number}, nearest = distance;"
            yield "}"
        yield "return chosen;"

    def _scratch(self) -> Iterator[str]:
        interface = self.interface
        yield f"switch (ct_choose{self.number}({', '.join(interface.dims)})) {{"
        yield from (f"case {n}: return {interface.size(p.scratch_bytes)};" for n, p in enumerate(self.programs))
        yield "default: return -1;"
        yield "}"

    def _guard(self) -> Iterator[str]:
        interface = self.interface
        for tensor in interface.signature.inputs:
            if not tensor.shape:
                test = _in_range(tensor, name := interface.input(tensor.name))
                yield f"if (!({test})) return COTENSOR_SCALAR;" if test else f"(void){name};"
        yield f"long long needed = ct_needs{self.number}({', '.join(interface.dims)});"
        yield from spans(interface)
        yield "return status;"

    def _launches(self) -> Iterator[str]:
        interface, flag = self.interface, ", ".join(["scratch", *self.launcher.arguments])
        yield "int status = COTENSOR_OK;"
        yield "(void)scratch_bytes;"
        for tensor in interface.signature.inputs:
            if not tensor.shape and tensor.dtype.is_float and tensor.dtype is not DType.F32:
                yield f"{interface.input(tensor.name)} = {_rounded(interface.input(tensor.name), tensor.dtype)};"
        if takes := self.programs[0].takes:
            yield tried(f"ct_clear_flag({flag})")
        yield f"switch (ct_choose{self.number}({', '.join(interface.dims)})) {{"
        for number, (program, first) in enumerate(zip(self.programs, self.first_entries, strict=True)):
            yield f"case {number}:"
            for entry, launch in enumerate(program.launches, first):
                lines = list(self.launcher.launch(interface, launch, f"design->entries[{entry}]"))
                yield from indented(["{", *indented(lines), "}"] if lines[1:] else lines)
            yield "    break;"
        yield "}"
        if takes:
            yield tried(f"ct_read_flag({flag})")
        yield "return status;"

    def definitions(self) -> list[str]:
        interface, number = self.interface, self.number
        launching = [DESIGN, *interface.parameters, *self.launcher.parameters]
        return [
            *function(f"int ct_choose{number}", interface.dim_parameters, self._choice()),
            *function(f"long long ct_needs{number}", interface.dim_parameters, self._scratch()),
            *function(f"int ct_guard{number}", interface.parameters, self._guard()),
            *function(f"int ct_start{number}", launching, self._launches()),
        ]

    def guarded(self, arguments: Sequence[str]) -> str:
        return tried(f"ct_guard{self.number}({', '.join(arguments)})")

    def started(self, arguments: Sequence[str]) -> str:
        return tried(f"ct_start{self.number}({', '.join(['design', *arguments, *self.launcher.arguments])})")

    def bodies(self) -> tuple[list[str], list[str]]:
        """Of the two public functions: the one that gives the scratch, and the one that runs."""
        interface = self.interface
        running = ["int status;", self.guarded(interface.arguments), self.started(interface.arguments)]
        return [f"return ct_needs{self.number}({', '.join(interface.dims)});"], running
