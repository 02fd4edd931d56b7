"""Fills the templates. Every value is escaped, unless it is `Markup` that this package made."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from cotensor_ui.findings.layout import lay_out
from cotensor_ui.web import assets
from cotensor_ui.web.desk import Visit
from cotensor_world.contract import Choice
from cotensor_world.quantities import Quantity, format_amount, plural
from cotensor_world.space import listed, spelled

# What a browser would obey or hide: controls, the marks that reorder text, and halves of surrogate pairs.
_UNSEEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKED = Markup('<data class="q {0}" value="{1}" title="{0}{2}">{3}</data>')


def visible(text: str) -> str:
    return _UNSEEN.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def amount(value: float, unit: str) -> str:
    """A value with no unit is a share."""
    if unit == "x":
        return f"{value:,.2f}×"
    return format_amount(value, unit) if unit else f"{value:.{1 if abs(value) < 0.0995 else 0}%}"


def quantity(found: Quantity | None, *, spread: bool = False, share: bool = True, signed: bool = False) -> Markup:
    """The one way in which a page shows a quantity, so that its kind of evidence is never lost."""
    if found is None:
        return Markup('<span class="faint">–</span>')
    text = amount(found.value, found.unit) if found.unit or share else f"{found.value:,.4g}"
    doubt = f" ± {abs(found.uncertainty / found.value):.1%}" if found.uncertainty and found.value else ""
    shown = _MARKED.format(found.evidence, found.value, doubt, "+" * signed + text)
    return shown + Markup('<small class="faint">{}</small>').format(doubt) if spread and doubt else shown


def _moment(seconds: float, precise: bool = False) -> Markup:
    """The script rewrites it in the reader's time zone."""
    time = datetime.fromtimestamp(seconds, UTC)
    text = time.strftime("%Y-%m-%d %H:%M:%S UTC" if precise else "%Y-%m-%d %H:%M UTC")
    return Markup('<time datetime="{}" data-precise="{:d}">{}</time>').format(f"{time:%FT%TZ}", precise, text)


def _choice(value: Choice | None) -> str:
    return "–" if value is None else spelled(value)


def _finished(value: object) -> object:
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@dataclass(frozen=True)
class Links:
    """Where a campaign's things are. In a report most are nowhere."""

    campaign: str
    included: Collection[str] | None = None
    """The candidates and designs that a report holds. None on a server."""

    @property
    def offline(self) -> bool:
        return self.included is not None

    def _to(self, name: str, path: str) -> str | None:
        if self.included is None:
            return path
        return f"#of-{name[:16]}" if name in self.included else None

    def tab(self, name: str = "") -> str:
        return f"#{name.partition('?')[0]}" if self.offline else f"/campaigns/{self.campaign}{'/' * bool(name)}{name}"

    def candidate(self, name: str) -> str | None:
        return self._to(name, f"/campaigns/{self.campaign}/candidates/{name[:16]}")

    def design(self, name: str) -> str | None:
        return self._to(name, f"/designs/{name}")

    def event(self, sequence: int, part: str = "") -> str | None:
        return self._to("", f"/events/{sequence}{'#' * bool(part)}{part}")

    def artefact(self, digest: str) -> str | None:
        return self._to("", f"/api/v1/artefacts/{digest}")


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_finished,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {
    "q": quantity,
    "percent": lambda ratio: ratio.model_copy(update={"unit": ""}),
    "and": lambda words: " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]])),
    "amount": amount,
    "moment": _moment,
    "choice": _choice,
    "listed": listed,
    "plural": plural,
    "count": "{:,}".format,
    "verbatim": escape,  # for a form's field, which must give back exactly what it was given
}
_TEMPLATES.globals |= {"asset": assets.url, "lay_out": lay_out}
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def prepare() -> None:
    """Does ahead of time what would hold up the first page."""
    for name in _TEMPLATES.list_templates():
        _TEMPLATES.get_template(name)
    for name in assets.NAMES:
        assets.packed(name)


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(f"{template}.html").render(values)


def page(template: str, visit: Visit, **values: object) -> str:
    return render(template, visitor=visit.visitor, csrf=visit.csrf, query=visit.query, **values)
