"""The cell library that the tests use."""

import shutil
from pathlib import Path

import pytest

LIBRARY = Path("/usr/share/qflow/tech/osu018/osu018_stdcells.lib")
needs_timer = pytest.mark.skipif(
    not (LIBRARY.exists() and shutil.which("sta")), reason="Debian's opensta or qflow-tech-osu018 is not installed"
)
