"""Random regions under random schedules, against the reference."""

import random

import numpy as np
import pytest

from cotensor_tools.baseline.interpreter import Interpreter
from cotensor_tools.baseline.libraries import Eager, TorchEager
from cotensor_tools.runtime.arrays import numpy_type
from cotensor_verifiers.distributions import DISTRIBUTIONS
from support.executors import EXECUTORS
from support.random_regions import random_region
from support.regions import draw, judge, plans, read


def shapes_within(envelope, tuned, generator):
    def anywhere(known):
        return generator.randint(known.min // known.multiple_of, known.max // known.multiple_of) * known.multiple_of

    return [
        tuned,
        {name: known.min for name, known in envelope.items()},
        {name: anywhere(known) for name, known in envelope.items()},
    ]


def test_every_schedule_computes_the_region(executor, seed):
    text, generator = random_region(seed), random.Random(seed)
    contract = read(text, target=executor.target)
    (task,) = contract.tasks
    for variant, plan in plans(contract, executor, count=2, seed=seed, fallback=seed % 2):
        run = executor.function(plan)
        for number, shape in enumerate(shapes_within(variant.envelope, task.shape, generator)):
            distribution = generator.choice(DISTRIBUTIONS) if number else DISTRIBUTIONS[0]
            arguments = draw(task.region, shape, distribution, seed)
            found = judge(task.region, shape, arguments, run(*arguments), piece=generator.choice([700, 1 << 15]))
            assert found.mismatch is None, f"{text}\n{variant.config} at {shape}, {distribution.name}"


def test_generated_cuda_compiles(seed):
    executor = EXECUTORS["emulated"]
    device = executor.device.model_copy(update={"capability": [75, 80, 89, 90, 100][seed % 5]})
    contract = read(random_region(seed), target="cuda")
    on_device = type("Executor", (), {"target": "cuda", "toolchain": executor.toolchain, "device": device})
    ((_, plan),) = plans(contract, on_device, count=1, seed=seed)
    build = executor.toolchain.build(plan, device)
    assert build.binary.content.startswith(b"\x7fELF")
    assert 0 < build.binary.resources.registers <= 255


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_the_baseline_computes_the_region(library, seed):
    if library == "torch":
        pytest.importorskip("torch", reason="PyTorch is optional")
    eager = TorchEager("cpu") if library == "torch" else Eager("numpy")
    (task,) = read(text := random_region(seed)).tasks
    arguments = draw(task.region, task.shape, seed=seed)
    adopted = [eager.adopt(value) if isinstance(value, np.ndarray) else value for value in arguments]
    results = Interpreter(task.region, task.shape, eager, arguments)(adopted)
    outputs = [
        np.broadcast_to(
            np.asarray(r.double() if library == "torch" and r.is_floating_point() else r), t.extents(task.shape)
        ).astype(numpy_type(t.dtype))
        for r, t in zip(results, task.region.signature.outputs, strict=True)
    ]
    assert judge(task.region, task.shape, arguments, outputs).mismatch is None, text
