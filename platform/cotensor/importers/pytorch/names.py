"""Names that the region language accepts."""

import keyword
import re
from collections.abc import Iterable

_LONGEST = 56


class Names:
    """Gives out each name once."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {"inf", *taken}

    def new(self, wish: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", wish)[-_LONGEST:].strip("_") or "t"
        stem = f"t{stem}" if stem[0].isdigit() else f"{stem}_" if keyword.iskeyword(stem) else stem
        name, number = stem, 1
        while name in self._taken:
            number += 1
            name = f"{stem}_{number}"
        self._taken.add(name)
        return name
