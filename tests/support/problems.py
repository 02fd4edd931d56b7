"""Small problems in KernelBench's and FlashInfer-Bench's formats."""

import json

MODEL = """\
import torch
import torch.nn as nn


class Model(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(features))

    def forward(self, x, gain):
        return torch.relu(x * self.weight) * gain


batch_size, features = 4, 8
shape = (batch_size, features)


def get_inputs():
    return [torch.rand(*shape, device="cuda"), 1.5]


def get_init_inputs():
    return [features]
"""
REFERENCE = """\
import torch

@torch.no_grad()
def run(x, weight, eps):
    assert x.shape[1] == 16
    scale = torch.rsqrt(x.pow(2).mean(dim=-1, keepdim=True) + eps)
    return x * scale * weight, scale[:, 0]
"""
ROWS = (7, 1, 40, 2, 19, 3)


def tensor(*shape, dtype="float32"):
    return {"shape": list(shape), "dtype": dtype}


def definition(**changes):
    return {
        "name": "norm_h16",
        "op_type": "rmsnorm",
        "a key of no schema": 1,
        "axes": {"rows": {"type": "var"}, "hidden": {"type": "const", "value": 16}},
        "inputs": {
            "x": tensor("rows", "hidden"),
            "weight": tensor("hidden"),
            "eps": {"shape": None, "dtype": "float32"},
        },
        "outputs": {"y": tensor("rows", "hidden"), "scale": tensor("rows")},
        "reference": REFERENCE,
    } | changes


def workload(rows, **changes):
    inputs = {"x": {"type": "random"}, "weight": {"type": "random"}, "eps": {"type": "scalar", "value": rows * 1e-5}}
    return {"uuid": f"id-{rows}", "axes": {"rows": rows}, "inputs": inputs} | changes


def dataset(folder, written=None, workloads=None):
    """Lays them out as FlashInfer-Bench does, and returns the definition's path."""
    written = written or definition()
    name, kind = written["name"], written["op_type"]
    lines = (
        json.dumps({"definition": name, "solution": None, "workload": each, "evaluation": None}) + "\n"
        for each in workloads or map(workload, ROWS)
    )
    files = {
        f"workloads/{kind}/{name}.jsonl": "".join(lines),
        f"definitions/{kind}/{name}.json": json.dumps(written, indent=2),
    }
    for relative, text in files.items():
        (path := folder / relative).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return path


def leaving(mark):
    """Python that shows whether it ran."""
    return f"open({str(mark)!r}, 'w').close()\n"
