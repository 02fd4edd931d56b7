"""The scripts, the style sheet and the icon. All come from installed wheels."""

import gzip
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path

from cotensor_world.errors import UnavailableError
from cotensor_world.values import digest

_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_OWN, PLOTLY = Path(__file__).parent / "static", "plotly.min.js"
NAMES = frozenset({PLOTLY, *(path.name for path in _OWN.iterdir() if path.suffix in _TYPES)})


@dataclass(frozen=True)
class Asset:
    content: bytes
    media_type: str

    @cached_property
    def version(self) -> str:
        return digest(self.content)[:12]


@cache
def asset(name: str) -> Asset:
    path = _OWN / name
    if name == PLOTLY:  # found without importing the package, which is slow and not needed
        if not (spec := find_spec("plotly")) or not spec.origin:
            raise UnavailableError("the pages need the plotly package", "Run 'pip install plotly'")
        path = Path(spec.origin).parent / "package_data" / name
    return Asset(path.read_bytes(), _TYPES[path.suffix])


@cache
def packed(name: str) -> bytes:
    return gzip.compress(asset(name).content, 1)


def url(name: str) -> str:
    """It changes with the content, so a browser may keep it for ever."""
    return f"/static/{name}?v={asset(name).version}"
