"""A page as one HTML file, which needs no server and no network."""

import base64
import hashlib
import re
import time

from markupsafe import Markup

from cotensor_ui.web.assets import PLOTLY, asset
from cotensor_ui.web.rendering import render


def _inline(name: str) -> str:
    """Neither sequence can stand in a script element. Both occur only in strings and patterns, where this is equal."""
    return re.sub(r"<(?=/script|!--)", r"\\x3c", asset(name).content.decode().replace("\r\n", "\n"), flags=re.I)


def standalone(template: str, **values: object) -> str:
    """`template` extends standalone.html."""
    scripts = [_inline(name) for name in ("theme.js", PLOTLY, "plots.js", "page.js")]
    hashes = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    return render(
        template,
        now=time.time(),
        style=Markup(asset("style.css").content.decode()),
        icon=base64.b64encode(asset("icon.svg").content).decode(),
        scripts=list(map(Markup, scripts)),
        allowed=" ".join(f"'sha256-{found}'" for found in hashes),
        **values,
    )
