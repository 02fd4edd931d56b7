"""Random architectures and layers, and a way to run one on the other."""

import json

import numpy as np

from cotensor_tools.hardware.driver import Driver, Package
from cotensor_tools.hardware.simulators import SIMULATORS, default_simulator
from cotensor_tools.hardware.workbench import Workbench
from cotensor_tools.runtime.kernel import Kernel
from cotensor_world.accelerator.architecture import DATAFLOWS
from cotensor_world.records import Variant
from support.builds import BUILDS
from support.regions import campaign, read


def architecture(rows, cols, dataflow=DATAFLOWS[0], scratchpad_kib=16, accumulator_kib=8, bus_bits=64):
    return dict(locals())


SMALL = architecture(4, 4)


def layer(inputs, compute, output="i32", **rest):
    return read(campaign(inputs, compute, {"y": output}, **rest), target="accelerator")


def random_inputs(region, shape, seed=0):
    """Uniform over each input's whole range."""
    generator, values = np.random.default_rng(seed), []
    for tensor in region.signature.inputs:
        if tensor.dtype.is_float:
            values.append(float(np.float32(generator.uniform(tensor.min, tensor.max))))
            continue
        low, high = (
            d if end is None else end for d, end in zip(tensor.dtype.limits, (tensor.min, tensor.max), strict=True)
        )
        drawn = generator.integers(low, high, tensor.extents(shape), tensor.dtype.array_name, endpoint=True)
        values.append(drawn if tensor.shape else int(drawn))
    return values


def run_on(config, contract, inputs, *, mapping=None, simulator=None, pressure=0, seed=0):
    """The output, and the run's counters. Without a `mapping`, the mapper chooses."""
    (task,) = contract.tasks
    settings = {"mapping": "latency", **config, **(mapping.config if mapping else {})}
    dims = dict(task.region.signature.dims)
    variant = Variant(region=task.source.id, target="accelerator", config=settings, envelope=dims, tuned_for=None)
    driver = Driver(Workbench(BUILDS), SIMULATORS[simulator] if simulator else default_simulator(), pressure, seed)
    return Kernel(driver, [Package.of(task.source, variant, contract.technology).executable])(*inputs), driver.last


def _requantised(random, depth, channel):
    """More inputs, the text that turns `acc` into `y`, and its type."""
    shift = max(int(np.log2(5500 * depth**0.5 / 40)), 1)
    count, index = channel
    bias = {"bias": {"type": f"i32[{count}]", "min": -(64 << shift), "max": 64 << shift}}
    scale = {"scale": {"type": f"i32[{count}]", "min": -30000, "max": 30000}}
    return random.choice(
        [
            ({}, "y = acc", "i32"),
            ({"bias": f"i32[{count}]"}, f"y = acc + bias{index}", "i32"),
            ({}, f"y = acc >> {shift}", "i8"),
            (bias, f"y = relu(((acc + bias{index}) * 23171 + {1 << shift + 13}) >> {shift + 14})", "i8"),
            (bias | scale, f"y = clip((relu(acc + bias{index}) * scale{index} >> {shift + 14}) - 3, -100, 90)", "i8"),
        ]
    )


def random_product(random, most=48):
    m, n, k = (random.choice([1, random.randint(1, 12), *[random.randint(1, most)] * 4]) for _ in range(3))
    batch = [random.randint(2, 3)] * (random.random() < 0.3)
    shapes, texts = {}, []
    for name, sides in (("a", [m, k]), ("b", [k, n])):
        turned = random.random() < 0.4
        shapes[name] = f"i8{json.dumps(batch * (random.random() < 0.7) + sides[:: -1 if turned else 1])}"
        texts.append(name + ".mT" * turned)
    extra, tail, output = _requantised(random, k, random.choice([(n, ""), (n, ""), (m, "[:, None]")]))
    return shapes | extra, f"acc = {' @ '.join(texts)}\n{tail}" + "\ny = y.mT" * (random.random() < 0.2), output


def random_convolution(random, most=14, channels=20):
    groups = random.choice([1, 1, 1, 2, 3])
    c, o = (random.choice([1, random.randint(1, channels), random.randint(1, channels)]) for _ in range(2))
    taps, stride, dilation, pad = (
        tuple(random.choice(values) for _ in range(2))
        for values in ([1, 2, 3, 3, 5], [1, 1, 2, 3], [1, 1, 2], [0, 0, 1, 2])
    )
    height, width = (random.randint(1, most) + (t - 1) * d for t, d in zip(taps, dilation, strict=True))
    batch, last = random.choice([1, 1, 2]), random.random() < 0.25
    x = [batch, height, width, c * groups] if last else [batch, c * groups, height, width]
    w = [*taps, c, o * groups] if last else [o * groups, c, *taps]
    operands = "transpose(x, (0, 3, 1, 2)), transpose(w, (3, 2, 0, 1))" if last else "x, w"
    extra, tail, output = _requantised(random, c * taps[0] * taps[1], (o * groups, "[:, None, None]"))
    text = f"acc = conv2d({operands}, stride={stride}, padding={pad}, dilation={dilation}, groups={groups})\n{tail}"
    return {"x": f"i8{x}", "w": f"i8{w}"} | extra, text + "\ny = transpose(y, (0, 2, 3, 1))" * last, output
