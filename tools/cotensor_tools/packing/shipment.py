"""A design on its way into a bundle, and where each of its variants goes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from cotensor_tools.packing.spelling import identifier, identifiers
from cotensor_tools.targets import TOOLCHAINS
from cotensor_tools.worker import code_version
from cotensor_world.contract import Contract, RegionSource
from cotensor_world.program import Executable
from cotensor_world.records import Candidate, Judgement, Variant
from cotensor_world.sizes import describe_shape

_BINARIES = {"cuda": "kernels/{}.cubin", "cpu": "kernels/{}.so", "accelerator": "programs/{}.mapping.json"}


@cache
def packer_version() -> str:
    return code_version([Path(__file__).parent])


class Item(NamedTuple):
    """One variant."""

    stem: str
    """Of its files' names. It ends in its binary's digest, as a loader takes one path for one library."""
    path: str
    """Of its binary."""
    source: RegionSource
    variant: Variant
    executable: Executable
    text: bytes
    """Its source, as the verdict names it."""


@dataclass(frozen=True)
class Shipment:
    contract: Contract
    candidate: Candidate
    judgement: Judgement
    blob: Callable[[str], bytes]
    cache: Path
    """Where builds may be kept."""

    @cached_property
    def items(self) -> Sequence[Item]:
        """The fallbacks come last."""
        contract, device = self.contract, self.judgement.device
        first = {task.source.id: task.layers[0] for task in reversed(contract.tasks)}
        names, found = identifiers(task.layers[0] for task in contract.tasks), []
        variants = {variant.id: variant for variant in self.candidate.variants + self.candidate.fallbacks}
        for variant in variants.values():
            source, built = contract.sources[variant.region], self.judgement.builds[variant.id]
            shape = "fallback" if variant.tuned_for is None else describe_shape(variant.tuned_for) or "tuned"
            stem = f"{names[first[variant.region]]}-{identifier(shape)}-{built.binary[:8]}"
            made = TOOLCHAINS[contract.target].executable(source, variant, device, self.blob(built.binary))
            path = _BINARIES[contract.target].format(stem)
            found.append(Item(stem, path, source, variant, made, self.blob(built.source)))
        return found

    @cached_property
    def layers(self) -> Mapping[str, Mapping[str, Executable]]:
        """Each one's variants, by the path of the binary."""
        regions: dict[str, dict[str, Executable]] = {}
        for item in self.items:
            regions.setdefault(item.source.id, {})[item.path] = item.executable
        return {layer.name: regions[layer.source.id] for layer in self.contract.workload if layer.source.id in regions}
