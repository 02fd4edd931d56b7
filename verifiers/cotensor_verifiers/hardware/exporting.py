"""Packs an accelerator, with test cases that have just been simulated and compared with the reference."""

import numpy as np

from cotensor_tools.hardware.driver import Package
from cotensor_tools.hardware.workbench import Workbench
from cotensor_tools.packing.hardware import Case, pack_hardware
from cotensor_tools.packing.manifest import Files
from cotensor_tools.packing.shipment import Item, Shipment
from cotensor_verifiers.hardware.checkers import Trial
from cotensor_verifiers.hardware.stimuli import unsaturated
from cotensor_world.errors import CotensorError

_CYCLES = 2_000_000
"""Of all the cases together. The shortest is there even if it takes more."""


def _case(shipment: Shipment, item: Item) -> Case:
    package, shape = Package.model_validate_json(item.executable.binary), item.variant.tuned_for or {}
    trial = Trial(item.stem, package, shape, unsaturated, tolerances=shipment.contract.tolerance, keep=True)
    trial.run(Workbench(shipment.cache), seed=0)
    if trial.failure or not (trial.result and trial.call):
        cause = f"a case for the testbench failed: {trial.failure[1].detail if trial.failure else item.stem}"
        raise CotensorError(cause, "Run cotensor doctor; if the tools are well, revoke the design")
    *arguments, output = trial.call
    given = list(zip(item.source.region.signature.inputs, arguments, strict=True))
    tensors = {tensor.name: np.ascontiguousarray(value).tobytes() for tensor, value in given if tensor.shape}
    scalars = {tensor.name: value for tensor, value in given if not tensor.shape}
    return Case(item, shape, tensors, scalars, output.tobytes(), trial.result.counters.cycles)


def pack_accelerator(shipment: Shipment) -> Files:
    timed = zip(shipment.candidate.variants, shipment.judgement.tasks, strict=True)
    cycles = {variant.id: result.measured.metrics["cycles"].value for variant, result in timed}
    tuned = sorted((item for item in shipment.items if item.variant.id in cycles), key=lambda i: cycles[i.variant.id])
    fitting = int(np.searchsorted(np.cumsum([cycles[item.variant.id] for item in tuned]), _CYCLES, "right"))
    return pack_hardware(shipment, [_case(shipment, item) for item in tuned[: max(fitting, 1)]])
