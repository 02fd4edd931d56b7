"""Designs that are ready to ship, and a C program that calls any of them."""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np

from cotensor.campaigns import BareDraft, Campaigns
from cotensor.service.messages import NewReview
from cotensor.service.service import Service
from cotensor_store.home import Home
from cotensor_tools.compilers import nvrtc
from cotensor_world.imports import ImportCheck
from cotensor_world.wiring import Step, Wiring
from support.regions import campaign, read

CHECK = ImportCheck(original="Block<b>", library="PyTorch", draws=2, error=1e-15, tolerance=1e-9)
DIMS = {"n": {"max": 40}}
WIRING = Wiring(
    inputs=("table", "rows", "gain", "total"),
    steps=(
        Step(layer="look up", arguments=("table", "rows", "gain"), results=("found",)),
        Step(layer="add", arguments=("total", "found"), results=("once",)),
        Step(layer="again", arguments=("once", "found"), results=("twice",)),
    ),
    outputs=("found", "twice"),
)


def wired(target):
    """A take with a scalar, and then two equal layers that write in place."""
    settings = {"dims": DIMS, "shapes": [{"n": 16}], "target": target, "budget": {"evaluations": 1}}
    inputs = {"table": "f32[9, 8]", "rows": "i32[n]", "gain": {"type": "f32", "min": 0, "max": 4}}
    first = read(campaign(inputs, "y = take(table, rows, axis=0) * gain", name="2 steps */", **settings))
    outputs = {"y": {"type": "f32", "into": "a"}}
    (second,) = read(campaign({"a": "f32[n, 8]", "b": "f32[n, 8]"}, "y = a + b", outputs, **settings)).workload
    layers = zip((*first.workload, second, second), WIRING.steps, strict=True)
    workload = tuple(layer.model_copy(update={"name": step.layer}) for layer, step in layers)
    return first.model_copy(update={"workload": workload, "wiring": WIRING})


def wired_call(n):
    """Its arguments, and what it must return."""
    table, rows = np.arange(72, dtype=np.float32).reshape(9, 8), (np.arange(n, dtype=np.int32) * 5) % 18 - 9
    found = table[rows] * 1.5
    return [table, rows, 1.5, np.ones((n, 8), np.float32)], [found, 1 + 2 * found]


def draft(contract, *checks):
    return BareDraft(contract, checks=checks)


def approved(home, contract, *checks):
    """The id of a new campaign's design."""
    with Campaigns(Home(home)) as campaigns:
        summary = campaigns.summary(campaigns.run(draft(contract, *checks)))
        assert summary.designs, summary.reason
        review = NewReview(decision="approve", reason="fine")
        return Service(campaigns).local().review(summary.campaign, review).design.id


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def cuda_headers():
    """The toolkit's, or else the wheel's."""
    beside = Path(shutil.which("nvcc") or "/usr/bin/nvcc").resolve().parents[1]
    found = [root / "include" for root in (beside, Path("/usr/local/cuda")) if (root / "include/cuda.h").exists()]
    return found[0] if found else nvrtc.header_folder()


def real_driver():
    """Where the loader finds it, which a linker may not."""
    ctypes.CDLL("libcuda.so.1")
    return re.search(r"/\S+/libcuda\.so\S*", Path("/proc/self/maps").read_text())[0]


class Caller:
    """`caller.c`, built against one bundle's header as strictly as C99 allows."""

    def __init__(self, bundle, folder, driver=()):
        """`driver` is what to link in place of libcuda."""
        self._bundle, self._folder, self._driver = bundle, folder, driver
        header = (bundle / "design.h").read_text()
        self._prefix, self._gpu = re.search(r"#ifndef (\w+)_open", header)[1], "<cuda.h>" in header

    def __call__(self, arguments, outputs, dims, scratch="needed", layer=""):
        """The code that it returned. The arrays are left as the program left them."""
        arrays = [value for value in [*arguments, *outputs] if isinstance(value, np.ndarray)]
        for number, array in enumerate(arrays):
            (self._folder / f"array{number}").write_bytes(array.tobytes())
        places = iter(range(len(arrays)))
        passed = [f"at[{next(places)}]" if isinstance(v, np.ndarray) else repr(v) for v in [*arguments, *outputs]]
        call = ", ".join(["&design", *passed, "scratch", scratch, *map(str, dims), *["stream"] * self._gpu])
        macros = {
            "NAME(word)": f"{self._prefix}_##word",
            "ARRAYS": len(arrays),
            "NEEDED": f"NAME(scratch{layer})({', '.join(map(str, dims))})",
            "CALL": f"NAME(run{layer})({call})",
        }
        libraries = ["-isystem", cuda_headers(), *(self._driver or [real_driver()])] if self._gpu else ["-ldl"]
        strict = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", f"-I{self._bundle}"]
        source, program = Path(__file__).with_name("caller.c"), self._folder / "caller"
        defined = [f"-D{name}={value}" for name, value in macros.items()] + ["-DGPU"] * self._gpu
        subprocess.run(["cc", *strict, *defined, source, *libraries, "-lm", "-o", program], check=True)
        done = subprocess.run([program, self._bundle], cwd=self._folder, capture_output=True, text=True, check=True)
        for number, array in enumerate(arrays):
            array[...] = np.frombuffer((self._folder / f"array{number}").read_bytes(), array.dtype).reshape(array.shape)
        *self.log, last = done.stdout.splitlines()
        return int(last.partition(":")[0])
