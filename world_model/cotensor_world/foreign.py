"""Kernels that a person or a language model wrote. Only our harness launches one, so it has no host code."""

import math
import re
from collections.abc import Mapping
from functools import cached_property

from cotensor_world.device import Device, Gpu
from cotensor_world.errors import InputError, excerpt
from cotensor_world.language.functions import size_of
from cotensor_world.language.parser import Scope
from cotensor_world.program import FLAG_BYTES, Launch, Program
from cotensor_world.region import Region
from cotensor_world.sizes import ONE, Range, Ranges, Shape, Size
from cotensor_world.values import Value

SOURCE, GENERATED = "source", "generated"
"""The variable that says whose kernel a variant is, and its value for our own."""
_MOST_BLOCKS, _MOST_THREADS, _MOST_SCRATCH = (2**31 - 1, 65535, 65535), (1024, 1024, 64), 1 << 40
_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_SIZE_REMEDY = "Write a whole number, or an expression with + - * // and no unit, such as 64 * 1024"


class Foreign(Value):
    """Its sizes are expressions in the region's dimensions and its own parameters."""

    source: str
    entry: str
    grid: tuple[str, ...] = ("1",)
    block: tuple[str, ...] = ("1",)
    shared_bytes: str = "0"
    scratch_bytes: str = "0"
    parameters: dict[str, tuple[int, ...]] = {}  # noqa: RUF012
    """Macros, each with the values to search."""
    dims: dict[str, Range] = {}  # noqa: RUF012
    """Where it serves less than the region's."""

    @cached_property
    def name(self) -> str:
        return f"{self.entry[:24]}-{self.content_hash()[:8]}"

    def arguments(self) -> list[str]:
        """The entry's, as declared. There are none to read if a macro defines it, or it has several definitions."""
        definition = rf"\b{re.escape(self.entry)}\s*\(([\w\s*,()\[\]]{{0,4000}})\)\s*\{{"
        found = re.findall(definition, _COMMENT.sub(" ", self.source))
        return [" ".join(argument.split()) for argument in found[0].split(",")] if len(found) == 1 else []

    def envelope(self, region: Region) -> dict[str, Range]:
        return {name: self.dims.get(name, known) for name, known in region.signature.dims.items()}

    def serves(self, region: Region, shape: Shape) -> bool:
        return all(known.holds(shape[name]) for name, known in self.envelope(region).items())

    def sizes(self, key: str, dims: Ranges, values: Mapping[str, int]) -> list[Size]:
        """Of one field. `dims` are all the region's, the fixed ones too."""
        scope, texts = Scope(dims), getattr(self, key)
        scope.names |= values
        found = []
        for text in [texts] if isinstance(texts, str) else texts:
            try:
                scope.run(f"__size = {' '.join(text.split())}")
                found.append(size_of(scope.names["__size"]))
            except InputError as error:
                remedy = _SIZE_REMEDY if error.cause.startswith("syntax error") else error.remedy
                raise InputError(f"in {key}, {excerpt(text)}: {error.cause}", remedy, key=(key,)) from None
        return found

    def program(self, region: Region, dims: Ranges, values: Mapping[str, int], tuned_for: Shape | None) -> Program:
        grid, block, (shared,), (scratch,) = (
            self.sizes(key, dims, values) for key in ("grid", "block", "shared_bytes", "scratch_bytes")
        )
        for key, sizes in (("block", block), ("shared_bytes", [shared])):
            if any(size.constant is None for size in sizes):
                raise InputError(f"{key} depends on a dimension that varies", "Use numbers and parameters", key=(key,))
        threads = tuple(size.offset for size in block)
        launch = Launch(
            self.entry, grid[0], _MOST_BLOCKS[0], math.prod(threads), shared.offset, deeper=(*grid[1:],), block=threads
        )
        scratch += FLAG_BYTES * bool(region.takes and not scratch.terms)
        envelope = self.envelope(region)
        return Program(region.signature, envelope, tuned_for, scratch, (launch,), region.takes, foreign=True)


def unlaunchable(program: Program, device: Device) -> str | None:
    """Why some shape in its envelope could not be launched."""
    (launch,), envelope = program.launches, program.envelope
    least, most = program.scratch_bytes.bounds(envelope)
    if least < FLAG_BYTES * bool(program.takes) or most > _MOST_SCRATCH:
        return f"its scratch may have from {least} to {most} bytes"
    if not isinstance(device, Gpu):
        alone = all(size == ONE for size in (launch.blocks, *launch.deeper)) and launch.threads == 1
        return None if alone and not launch.shared_bytes else "C is called once: it has no grid, block or shared_bytes"
    for size, limit in zip((launch.blocks, *launch.deeper), _MOST_BLOCKS, strict=False):
        if not 1 <= (ends := size.bounds(envelope))[0] <= ends[1] <= limit:
            return f"the grid's {size} may be from {ends[0]} to {ends[1]}, and must be from 1 to {limit}"
    sides = zip(launch.block, _MOST_THREADS, strict=False)
    if launch.threads > _MOST_THREADS[0] or not all(1 <= side <= limit for side, limit in sides):
        return f"a block cannot have {' by '.join(map(str, launch.block))} threads"
    if not 0 <= launch.shared_bytes <= device.shared_per_block:
        return f"it asks for {launch.shared_bytes} bytes of shared memory, and a block has {device.shared_per_block}"
    return None
