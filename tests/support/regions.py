"""Contracts from text, random schedules for them, and a comparison with the reference."""

import json
import math
import random

import numpy as np

from cotensor_agents import moves
from cotensor_agents.methods import methods
from cotensor_tools.runtime.arrays import HOST, NUMPY, numpy_type
from cotensor_verifiers.boxes import as_slices
from cotensor_verifiers.comparison import compare
from cotensor_verifiers.distributions import NORMAL
from cotensor_verifiers.draws import Landmarks, Source
from cotensor_world.campaign_file.campaign import Overrides, Surroundings, read_campaign
from cotensor_world.campaign_file.document import load
from cotensor_world.targets import TARGETS


def read(text, **overrides):
    content = text.encode() if isinstance(text, str) else text
    around = Surroundings(
        "test", lambda: "cpu", list(methods()), lambda: "guided", lambda entry: None, lambda entry: None
    )
    return read_campaign(load(content, "test.yaml"), Overrides(**overrides), around)


def campaign(inputs, compute, outputs=None, dims=None, shapes=None, tf32=None, **rest):
    """As JSON text. By default the output is `y`, in f32."""
    workload = {
        "dims": dims,
        "inputs": inputs,
        "compute": compute,
        "outputs": outputs or {"y": "f32"},
        "shapes": shapes,
        "tf32": tf32,
    }
    return json.dumps({"workload": workload, **rest}, indent=1)


def region_of(*arguments, **keywords):
    return read(campaign(*arguments, **keywords)).tasks[0].region


def plans(contract, executor, *, count=0, seed=0, pins=(), fallback=False):
    """The plans for each of `pins`, then `count` random legal ones, then perhaps the fallback."""
    designs = TARGETS[executor.target].designs(contract, executor.device)
    space, generator = designs.space, random.Random(seed)
    configs = [space.resolve(pinned) for pinned in pins]
    for pinned, config in zip(pins, configs, strict=True):
        assert space.violation(config) is None and pinned.items() <= config.items(), (pinned, space.violation(config))
    while len(configs) < len(pins) + count:
        config = moves.anywhere(space, generator) | ({"fusion": "full"} if generator.random() < 0.6 else {})
        config = space.resolve(
            {name: min(value, 16) if name.endswith("split") else value for name, value in config.items()}
        )
        configs += [config] * (space.violation(config) is None)
    variants = [designs.candidate(config).variants[0] for config in configs]
    variants += designs.candidate(space.resolve({})).fallbacks if fallback else ()
    return [(v, executor.toolchain.plan(contract.tasks[0].source, v, executor.device)) for v in variants]


def draw(region, shape, distribution=NORMAL, seed=0):
    largest = max([1, *(math.prod(tensor.extents(shape)) for tensor in region.signature.inputs)])
    source, landmarks, arguments = Source(np, seed, largest), Landmarks.of(region, shape), []
    for tensor in region.signature.inputs:
        if extents := tensor.extents(shape):
            array = NUMPY.empty(extents, tensor.dtype, HOST)
            values = source.values(tensor, extents, distribution, landmarks, range(array.size))
            array[...] = values.reshape(extents).astype(numpy_type(tensor.dtype))
        arguments.append(array if extents else source.scalar(tensor, distribution, landmarks))
    return arguments


def judge(region, shape, arguments, outputs, piece=1 << 15, tolerances=None, random=False):
    def readers(tensors, values):
        with np.errstate(invalid="ignore"):
            wide = [
                np.asarray(v).astype(np.float64 if t.dtype.is_float else np.int64)
                for t, v in zip(tensors, values, strict=True)
            ]
        assert [array.shape for array in wide] == [tensor.extents(shape) for tensor in tensors]
        return {
            t.name: lambda box, array=array: array[(*as_slices(box), ...)]
            for t, array in zip(tensors, wide, strict=True)
        }

    signature = region.signature
    return compare(
        np,
        region,
        shape,
        readers(signature.inputs, arguments),
        readers(signature.outputs, outputs),
        tolerances or {},
        piece,
        random=random,
    )
