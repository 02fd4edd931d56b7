"""Hand-written kernels, in C and in CUDA. Each is right, until one of the macros in it is set."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from cotensor_world.campaign_file.document import load
from cotensor_world.campaign_file.kernel import for_verifying, read_kernel
from cotensor_world.records import Proposal
from cotensor_world.targets import design_space
from support.regions import campaign, read

SUFFIXES = {"cpu": "c", "cuda": "cu"}


@dataclass(frozen=True)
class Case:
    entry: str
    inputs: dict
    compute: str
    grid: str | int
    block: int
    outputs: dict | None = None
    scratch_bytes: int = 0
    sizes: dict = field(default_factory=dict)

    def campaign(self):
        return campaign(self.inputs, self.compute, self.outputs, policy={"foreign": True}, **self.sizes)

    def description(self, target, **parameters):
        source = Path(__file__).with_name(f"{self.entry}.{SUFFIXES[target]}").read_text()
        assert all(re.search(rf"if !?{name}\n", source) for name in parameters), parameters
        fields = {"source": source, "entry": self.entry, "scratch_bytes": self.scratch_bytes}
        fields |= {"grid": self.grid, "block": self.block} if target == "cuda" else {}
        return json.dumps(fields | ({"parameters": parameters} if parameters else {}))

    def contract(self, target, **parameters):
        contract = read(self.campaign(), target=target)
        kernel = read_kernel(load(self.description(target, **parameters).encode(), "kernel.json"), contract)
        return for_verifying(contract, kernel)


def proposal(contract, device, **values):
    designs, space = design_space(contract, device)
    config = space.resolve({f"{contract.kernels[0].name}.{name}": value for name, value in values.items()})
    return Proposal(config=config, candidate=designs.candidate(config), author="test", rationale="")


def rows(most, tuned):
    return {"dims": {"m": {"max": most}}, "shapes": [{"m": tuned}]}


SOFTMAX = Case("softmax", {"x": "f32[1, 1024]"}, "y = softmax(x, 1)", 1, 1024, scratch_bytes=8)
RELU = Case("relu", {"x": "f32[m, 100]"}, "y = relu(x)", "(m * 100 + 255) // 256", 256, sizes=rows(300, 64))
ROW_SUM = Case("row_sum", {"x": "f16[16, 4096]"}, "y = sum(x, 1)", 16, 32, scratch_bytes=64)
VARIANCE = Case("variance", {"x": "f32[16, 512]"}, "y = mean((x - mean(x, 1, keepdims=True)) ** 2, 1)", 16, 32)
RMSNORM = Case(
    "rmsnorm", {"x": "bf16[16, 512]"}, "y = x * rsqrt(mean(x * x, 1, keepdims=True) + 1e-6)", 16, 32, {"y": "bf16"}
)
GELU = Case("gelu", {"x": "f32[2048]"}, "y = gelu(x)", 8, 256)
QUANTISE = Case(
    "quantise",
    {"x": "f32[16, 256]"},
    "s = max(abs(x), 1, keepdims=True) / 127\ny = x / s",
    16,
    32,
    {"y": "i8", "s": "f32"},
)
EXPONENTIAL = Case("exponential", {"x": "f32[2048]"}, "y = exp(x)", 8, 256)
CENTRE = Case("centre", {"x": "f32[64, 1]"}, "y = x - mean(x, 1, keepdims=True)", 1, 64)
PEAK = Case("peak", {"x": "f32[1001]"}, "y = max(x)\nz = min(x)", 1, 32, {"y": "f32", "z": "f32"})
TOTAL = Case("total", {"x": "f32[4096]"}, "y = sum(exp(x))", 1, 32)
TWICE = Case("twice", {"x": "f32[1000]"}, "y = 2 * x", 1, 1)
DOT = Case("dot", {"x": "i8[1, 2048]", "w": "i8[8, 2048]"}, "y = x @ w.T", 1, 1, {"y": "i32"})
PICK = Case("pick", {"table": "f32[50]", "ids": "i32[m]"}, "y = take(table, ids)", 1, 1, sizes=rows(20, 16))
DIFFERENCE = Case(
    "difference",
    {"x": "f32[m, 100]"},
    "y = 3 * x - x[:, :1]",
    "m",
    1,
    {"y": {"type": "f32", "into": "x"}},
    sizes=rows(300, 64),
)
CLAMP = Case("clamp", {"x": "i8[m, 4096]"}, "y = maximum(x, 3)", "m", 256, {"y": "i8"})
LONG_SUM = Case("long_sum", {"x": "f32[m, 4096]"}, "y = sum(x, 1)", "m", 32)
