"""Times SCALE-Sim 3 on one layer, under another Python: it needs NumPy older than 2.4."""

import configparser
import subprocess
import tempfile
from pathlib import Path

# Only the simulation is timed, with no trace written: not the interpreter's start, nor its imports.
_PROGRAM = """
import time
from scalesim.scale_sim import scalesim
simulator = scalesim(save_disk_space=True, verbose=False, config="scale.cfg", topology="layer.csv", layout="layout.csv")
began = time.perf_counter()
simulator.run_scale(top_path=".")
print(time.perf_counter() - began)
"""


def _row(region):
    """Height, width, filter height and width, channels, filters and stride. Padding counts as input."""
    node = next(node for node in region.nodes if node.op in ("matmul", "conv2d"))
    left, right = (arg.extents({}) for arg in node.args)
    if node.convolution is None:
        return left[0], 1, 1, 1, left[1], right[1], 1
    stride = node.convolution.stride[0]
    height, width = (
        (outputs - 1) * stride + taps for outputs, taps in zip(node.extents({})[2:], right[2:], strict=True)
    )
    return height, width, *right[2:], right[1], right[0], stride


def seconds(python, architecture, region):
    settings = configparser.ConfigParser()
    banks = {"SRAMBankBandwidth": 10, "SRAMBankNum": 10, "SRAMBankPort": 2, "CustomLayout": False}
    settings.read_dict(
        {
            "general": {"run_name": "peer"},
            "run_presets": {"InterfaceBandwidth": "CALC", "UseRamulatorTrace": False},
            "architecture_presets": {
                "ArrayHeight": architecture["rows"],
                "ArrayWidth": architecture["cols"],
                "IfmapSramSzkB": architecture["scratchpad_kib"] // 2,
                "FilterSramSzkB": architecture["scratchpad_kib"] // 2,
                "OfmapSramSzkB": architecture["accumulator_kib"],
                "IfmapOffset": 0,
                "FilterOffset": 10_000_000,
                "OfmapOffset": 20_000_000,
                "Dataflow": "ws" if architecture["dataflow"].startswith("weight") else "os",
                "ReadRequestBuffer": 32,
                "WriteRequestBuffer": 32,
            },
            "layout": {operand + key: value for operand in ("Ifmap", "Filter") for key, value in banks.items()},
            "sparsity": {"SparsitySupport": False},
        }
    )
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "scale.cfg").open("w") as file:
            settings.write(file)
        Path(folder, "layer.csv").write_text(f"header,\nlayer,{','.join(map(str, _row(region)))},\n")
        Path(folder, "layout.csv").write_text("header,\n")
        done = subprocess.run([python, "-c", _PROGRAM], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return float(done.stdout.split()[-1])
