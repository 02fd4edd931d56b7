"""The verifier: the only process that admits a design. Run as `python -m cotensor_verifiers`.

- `reference` and `enclosure` evaluate a region in float64, with a bound on an honest kernel's error.
- `distributions`, `draws` and `shapes` make inputs; `arena` and `trial` run a kernel on them.
- `checkers` tests one variant, `claims` words the results, `admission` judges kernels.
- `hardware` does the same for accelerators, and `targets` is the table of judges.
- `signing` holds the key.
"""

from functools import cache
from pathlib import Path

from cotensor_tools.worker import code_version


@cache
def verifier_version() -> str:
    return code_version([Path(__file__).parent])
