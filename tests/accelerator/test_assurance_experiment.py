"""The quick form of benchmarks/assurance.py."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.builds import BUILDS

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "assurance.py"
LIBRARY = Path("/usr/share/qflow/tech/osu018/osu018_stdcells.lib")
PROGRAMS = "`build` (3 of 4), self-test, program checks, layer runs"


def printed(*arguments):
    done = subprocess.run([sys.executable, SCRIPT, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.skipif(not (LIBRARY.exists() and shutil.which("sta")), reason="OpenSTA or its library is not installed")
def test_the_experiment_finds_what_each_edit_reaches_and_reads_its_tables_from_the_ledgers(
    tmp_path, precompiled_verilator
):
    text = printed(tmp_path, "--quick", "--builds", BUILDS)
    lines = (line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("| "))
    rows = {name.partition(":")[0]: cells for name, *cells in lines}
    assert {name: rows[name][0] for name in ("compiler", "layout", "RTL", "unused RTL", "corner")} == {
        "compiler": PROGRAMS,
        "layout": PROGRAMS,
        "RTL": "`build` (3 of 4), `structure`, `requantiser`, gates, self-test, layer runs",
        "unused RTL": "nothing",
        "corner": "`clock`, `temperature`",
    }
    _, stale, redone, *_ = rows["compiler"]
    assert redone == f"{stale.split()[0]}, admitted"
    assert all(float(seconds) > 0 for name in ("self-test", "*Afresh, in all*") for seconds in rows[name])
    assert [rows[name][0] for name in ("a known shape", "a new shape", "refused")] == ["200"] * 3

    assert "the DMA cannot read at indices that come from data" in text
    assert rows["`index_bounds`"] == ["compile", "proof", "inconclusive; moves to `index_check`"]
    assert rows["`coverage`, `reductions`, `bounds`, `overflow`, `races`"] == ["compile", "proof", "pass"]
    assert printed(tmp_path) == text
