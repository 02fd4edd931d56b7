"""The campaigns that come with the package. Each file begins with a comment of one line that says what it is."""

from pathlib import Path

FOLDER = Path(__file__).parent
DEMO, ACCELERATOR_DEMO = FOLDER / "demo.yaml", FOLDER / "demo_accelerator.yaml"


def paths() -> list[Path]:
    """The quickest first."""
    return list(dict.fromkeys([DEMO, ACCELERATOR_DEMO, *sorted(FOLDER.glob("*.yaml"))]))
