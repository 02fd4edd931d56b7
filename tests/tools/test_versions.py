"""Whatever decides a kernel's evidence is in one of the versions that the evidence names."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import cotensor_tools
import cotensor_world
from cotensor_tools import kernels

WORLD, TOOLS = (Path(package.__file__).parent for package in (cotensor_world, cotensor_tools))


def test_the_flags_in_cc_are_part_of_the_compilers_version():
    def version(command):
        script = "from cotensor_tools.compilers import cc; print(cc.version())"
        return subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"CC": command}, text=True)

    assert version("cc -ffast-math") == version("cc").replace("\n", " -ffast-math\n")


@pytest.mark.parametrize(
    ("path", "reached"),
    [
        (WORLD / "sizes.py", {"generator", "harness"}),
        (WORLD / "updates.py", {"generator", "harness"}),
        (WORLD / "lowering" / "plan.py", {"generator"}),
        (TOOLS / "runner" / "service.py", {"harness"}),
        (TOOLS / "sanitizer.py", {"harness"}),
        (WORLD / "accelerator" / "wafers.py", set()),
    ],
)
def test_an_edit_changes_the_versions_that_rest_on_its_file(monkeypatch, path, reached):
    before, read = kernels._code_versions.__wrapped__(), Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda file: read(file) + b"#" * (file == path))
    assert {name for name, _ in kernels._code_versions.__wrapped__().items() - before.items()} == reached
