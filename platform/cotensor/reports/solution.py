"""An admitted design as a FlashInfer-Bench solution: its sources, the header of a bundle, and Python to call that."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.resources import files
from itertools import chain, count

from cotensor.importers.problems.definitions import Definition
from cotensor.importers.problems.workloads import Origin
from cotensor_tools.compilers import cc, nvrtc
from cotensor_tools.packing.calls import Calls
from cotensor_tools.packing.chain import Chain
from cotensor_tools.packing.header import print_header
from cotensor_tools.packing.launchers import LAUNCHERS
from cotensor_tools.packing.spelling import Interface, identifier
from cotensor_tools.runtime.design import Design
from cotensor_world.device import Device, Gpu
from cotensor_world.errors import CotensorError
from cotensor_world.region import Signature, Tensor
from cotensor_world.sizes import Size
from cotensor_world.values import Value
from cotensor_world.wiring import Wiring

ENTRY = "main.py"
_CALLS = """\
/* The functions of design.h, for Python to call. */
#include "design.h"

int solution_open(admitted_design **design, const char *folder) {{
    return (*design = malloc(sizeof **design)) ? admitted_open(*design, folder) : COTENSOR_CLOSED;
}}

const char *solution_error(int code) {{ return admitted_error(code); }}

long long solution_scratch({dim_parameters}) {{ return admitted_scratch({dims}); }}

int solution_run(const admitted_design *design, {parameters}) {{
    return admitted_run(design, {arguments});
}}
"""


@dataclass(frozen=True)
class Platform:
    """How a target's kernels are built where there is no Cotensor."""

    device: str
    """As PyTorch calls it."""
    suffix: str
    options: Callable[[Device], Sequence[str]]
    dependencies: tuple[str, ...]


def _nvrtc_options(device: Device) -> list[str]:
    assert isinstance(device, Gpu)
    return nvrtc.options_for(device.capability)


PLATFORMS = {
    "cuda": Platform("cuda", ".cu", _nvrtc_options, ("torch", "cuda-bindings", "cuda-pathfinder")),
    "cpu": Platform("cpu", ".c", lambda _: cc.options(), ("torch",)),
}


class SourceFile(Value):
    path: str
    content: str


class Spec(Value):
    language: str = "python"
    target_hardware: tuple[str, ...]
    entry_point: str = f"{ENTRY}::run"
    dependencies: tuple[str, ...]
    destination_passing_style: bool = True


class Solution(Value):
    name: str
    definition: str
    author: str = "cotensor"
    description: str
    spec: Spec
    sources: tuple[SourceFile, ...]


def _cannot(why: str) -> CotensorError:
    return CotensorError(f"the design cannot be written as a solution: {why}", "Use cotensor export, or --format t4")


def _whole(design: Design, wiring: Wiring, target: str) -> Signature:
    """Of the header's one function for all layers, with the names that the wiring gives its values."""
    programs = {name: [made.program for made in variants] for name, variants in design.layers.items()}
    calls = {name: Calls(0, some, (), LAUNCHERS[target]) for name, some in programs.items()}
    if not wiring.is_one_call and (wired := Chain.of(wiring, calls)):
        return wired.interface.signature
    if len(wiring.steps) > 1:
        raise _cannot("its layers cannot be called as one C function")
    (step,) = wiring.steps
    own = programs[step.layer][0].signature
    names = dict(zip((tensor.name for tensor in own.inputs), step.arguments, strict=True))
    inputs = tuple(replace(tensor, name=names[tensor.name]) for tensor in own.inputs)
    outputs = zip(own.outputs, step.results, strict=True)
    return Signature(own.dims, inputs, tuple(replace(t, name=n, into=names.get(t.into or "")) for t, n in outputs))


@dataclass(frozen=True)
class _Call:
    """How the header's function takes what FlashInfer-Bench passes. No text of a user's is in the Python for that."""

    whole: Signature
    wiring: Wiring
    definition: Definition
    origin: Origin

    @property
    def _count(self) -> int:
        return len(self.definition.inputs) + len(self.definition.outputs)

    @cached_property
    def _parameters(self) -> list[tuple[Tensor, int, int | None]]:
        """Each with its place among the arguments, which the constants follow, and that of the output left in it."""
        whole, returned = self.whole, self.wiring.outputs[: len(self.definition.outputs)]
        ends = {name: at for at, name in enumerate(returned, len(self.definition.inputs))}
        if len(ends) < len(returned) or ends.keys() - {tensor.name for tensor in whole.outputs}:
            raise _cannot("the reference returns an input, or one tensor twice")
        places = dict(zip(self.wiring.inputs, chain(self.origin.positions, count(self._count)), strict=False))
        left = {output.into: ends.get(output.name, places.get(output.into or "")) for output in whole.outputs}
        return [
            *((tensor, places[tensor.name], left.get(tensor.name)) for tensor in whole.inputs),
            *((tensor, ends[tensor.name], ends[tensor.name]) for tensor in Interface(whole).fresh_outputs),
        ]

    def sizes(self) -> Iterator[str]:
        """The body of the function that sizes a call."""
        dims, shapes = {name: f"dim{number}" for number, name in enumerate(self.whole.dims)}, []
        for at, value in self.origin.fixed.items():
            yield f"if arguments[{at}] != {value!r}:"
            yield f'    raise ValueError("argument {at + 1} must be {value!r}")'
        for name, known in self.whole.dims.items():
            bare = Size.symbol(name, known.multiple_of)
            at, tensor = next((at, tensor) for tensor, at, _ in self._parameters if bare in tensor.shape)
            yield f"{dims[name]} = arguments[{at}].shape[{tensor.shape.index(bare)}]"
        for tensor, _, left in self._parameters:
            extents = (size.render(dims.__getitem__, lambda a, b, _: f"({a} // {b})") for size in tensor.shape)
            shapes.append(f"[{', '.join(extents)}]" if tensor.shape or left is not None else "None")
        yield f"return [{', '.join(dims.values())}], [{', '.join(shapes)}]"

    def parameters(self) -> list[str]:
        return [f"Parameter({at}, torch.{tensor.dtype.array_name}, {left})" for tensor, at, left in self._parameters]

    def constants(self) -> list[str]:
        held = {at: tensor for tensor, at, _ in self._parameters}
        return [
            f"constant({text!r}, torch.{held[at].dtype.array_name}, {list(held[at].extents({}))})"
            for at, text in enumerate(self.origin.constants, self._count)
        ]


def _main(call: _Call, kernels: Sequence[str], platform: Platform, device: Device) -> str:
    lines = [
        files(__package__).joinpath("launcher.py").read_text(),
        *("", "def _sizes(*arguments):", *(f"    {line}" for line in call.sizes()), "", ""),
        "DESIGN = Design(",
        "    folder=Path(__file__).parent,",
        f"    on_gpu={isinstance(device, Gpu)},",
        f"    kernels={list(kernels)},",
        f"    options={list(platform.options(device))},",
        f"    parameters=[{', '.join(call.parameters())}],",
        f"    constants=[{', '.join(call.constants())}],",
        "    sizes=_sizes,",
        *(")", "", ""),
        "def run(*arguments):",
        '    """Takes the inputs, and then the outputs to be written."""',
        *("    DESIGN(*arguments)", ""),
    ]
    return "\n".join(lines)


def _header(design: Design, target: str, stems: Mapping[int, str]) -> str:
    """The binaries are built where they run, so their lengths and checksums are left to that build."""
    layers = {name: {f"{stems[id(made)]}.bin": made for made in variants} for name, variants in design.layers.items()}
    header = print_header(target, "admitted", design.id, design.device, layers, design.wiring)
    return re.sub(r'\{("kernel(\d+)\.bin"), \d+, 0x\w+\}', r"{\1, BYTES_\2, CRC_\2}", header)


def _calls(whole: Signature, target: str) -> str:
    interface, launcher = Interface(whole), LAUNCHERS[target]
    return _CALLS.format(
        dim_parameters=", ".join(interface.dim_parameters) or "void",
        dims=", ".join(interface.dims),
        parameters=", ".join([*interface.parameters, *launcher.parameters]),
        arguments=", ".join([*interface.arguments, *launcher.arguments]),
    )


def solution_of(
    design: Design, target: str, definition: Definition, origin: Origin, texts: Mapping[str, str]
) -> Solution:
    """`texts` has the source of each binary, by the binary's digest."""
    assert design.wiring
    platform, whole = PLATFORMS[target], _whole(design, design.wiring, target)
    variants = {id(made): made for some in design.layers.values() for made in some}
    if any(made.program.foreign for made in variants.values()):
        raise _cannot("it has a foreign kernel in it")
    stems = {key: f"kernel{number}" for number, key in enumerate(variants)}
    kernels = {stems[key] + platform.suffix: texts[made.digest] for key, made in variants.items()}
    sources = {
        ENTRY: _main(_Call(whole, design.wiring, definition, origin), list(kernels), platform, design.device),
        "design.h": _header(design, target, stems),
        "calls.c": _calls(whole, target),
        **kernels,
    }
    covered = "; ".join(f"{name} {known}" for name, known in whole.dims.items()) or "one shape"
    return Solution(
        name=f"cotensor_{identifier(definition.name)}_{design.id}",
        definition=definition.name,
        description=f"Cotensor's design {design.id}, admitted on {design.device.name} for {covered}.",
        spec=Spec(target_hardware=(design.device.name,), dependencies=platform.dependencies),
        sources=tuple(SourceFile(path=path, content=content) for path, content in sources.items()),
    )
