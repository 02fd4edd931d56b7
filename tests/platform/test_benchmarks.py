import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "benchmarks"


def test_every_benchmark_can_be_imported():
    names = [path.stem for path in FOLDER.glob("*.py") if path.stem != "peers"]  # which needs PyTorch
    assert "kernels" in names
    subprocess.run([sys.executable, "-c", f"import {', '.join(names)}"], cwd=FOLDER, check=True)
