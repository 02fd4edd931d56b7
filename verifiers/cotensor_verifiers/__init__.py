"""The verifier: the only process that admits a design. Run as `python -m cotensor_verifiers`.

- `reference` and `enclosure` evaluate a region in float64, with a bound on an honest kernel's error.
- `distributions`, `draws` and `shapes` make inputs; `arena` and `trial` run a kernel on them.
- `envelopes` and `indexing` test the refusal of shapes and of indices.
- `comparison` holds outputs to the reference, `witnessing` times a kernel that might cheat, and `schedules` proves.
- `checkers` tests one variant, `claims` words the results, `admission` judges kernels.
- `hardware` does the same for accelerators, and `targets` is the table of judges.
- `casebook` reuses checks, `stopwatch` times them, `graph` makes claims of them, and `judge` is what both judges share.
- `signing` holds the key, which `keys` makes. `release`, a process too, packs and signs an approved design's bundle.
"""

import importlib.metadata
from functools import cache
from pathlib import Path

from cotensor_tools.hardware import verilog
from cotensor_tools.targets import TOOLCHAINS
from cotensor_tools.worker import code_version
from cotensor_world.assurance import BLOCK
from cotensor_world.values import digest


def block_name(module: str) -> str:
    return BLOCK + module.removeprefix("cotensor_")


@cache
def _own_versions() -> dict[str, str]:
    return {
        "verifier": code_version([Path(__file__).parent]),
        "prover": f"islpy {importlib.metadata.version('islpy')}",
    }


def verifier_versions(target: str) -> dict[str, str]:
    """What verdicts rest on besides a toolchain's versions. Each block of the RTL has its own, as it has its proofs."""
    blocks = verilog.modules() if TOOLCHAINS[target].simulated else {}
    return _own_versions() | {block_name(name): digest(text)[:12] for name, text in blocks.items()}
