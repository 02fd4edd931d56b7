"""Real edits to the product, and a temporary copy of it in which they are made."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import cotensor_tools
import cotensor_world


class Change(NamedTuple):
    name: str
    summary: str
    file: str = ""
    old: str = ""
    new: str = ""
    corner: str = ""


# None changes what the region computes, so each recheck has to run to its end.
CHANGES = (
    Change(
        "layout",
        "tensors start on 8 KiB pages, not 4",
        "cotensor_world/accelerator/memory_map.py",
        "_PAGE = 4096",
        "_PAGE = 8192",
    ),
    Change(
        "RTL",
        "the requantiser's ReLU compares with zero",
        "cotensor_tools/hardware/rtl/cotensor_requantiser.v",
        "relu && total[32]",
        "relu && total < 33'sd0",
    ),
    Change(
        "unused RTL",
        "a multiplexer of the other dataflow's cell",
        "cotensor_tools/hardware/rtl/cotensor_os_cell.v",
        "drain ? sum : result_in",
        "!drain ? result_in : sum",
    ),
    Change("corner", "`slow` for `nominal`", corner="slow"),
    Change(
        "compiler",
        "programs fill each buffer from the top",
        "cotensor_world/accelerator/programs.py",
        "_Slot(len(self._made) * self.size)",
        "_Slot((self.slots - 1 - len(self._made)) * self.size)",
    ),
)
UNCHECKED = Change(
    "unchecked",
    "every index of a take is trusted",
    "cotensor_tools/printing/take.h",
    "(unsigned long long)position < (unsigned long long)extent",
    "1",
)
_VERSIONS = """
import json
from cotensor_verifiers import TOOLCHAINS, verifier_versions
print(json.dumps(TOOLCHAINS["accelerator"].versions() | verifier_versions("accelerator")))
"""


class Tree:
    """Copies of the packages that the changes touch. A process with its `environment` finds them first."""

    def __enter__(self):
        self._root = Path(tempfile.mkdtemp(prefix="cotensor-tree-"))
        for package in (cotensor_world, cotensor_tools):
            shutil.copytree(Path(package.__file__).parent, self._root / package.__name__)
        paths = filter(None, [str(self._root), os.environ.get("PYTHONPATH")])
        self.environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
        return self

    def __exit__(self, *_):
        shutil.rmtree(self._root)

    def _replace(self, change, old, new):
        if change.file:
            text = (path := self._root / change.file).read_text()
            assert text.count(old) == 1, f"{change.file} should hold {old} once"
            path.write_text(text.replace(old, new))

    @contextmanager
    def changed(self, change, keep=True):
        self._replace(change, change.old, change.new)
        yield
        if not keep:
            self._replace(change, change.new, change.old)

    def versions(self):
        return json.loads(subprocess.check_output([sys.executable, "-P", "-c", _VERSIONS], env=self.environment))
