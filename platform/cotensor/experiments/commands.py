"""The two commands. Results go to stdout, and progress to stderr."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cotensor.api_commands import reporter
from cotensor.campaigns import Campaigns
from cotensor.experiments.arms import read_arms
from cotensor.experiments.comparing import Runner, begin
from cotensor.experiments.learning import Learner
from cotensor.experiments.materials import Materials
from cotensor.importers.problems.recognition import UNTRUSTED, Permit
from cotensor.replays import MAX_SEEDS, require_within
from cotensor_store.home import write_whole
from cotensor_ui.experiments import terminal
from cotensor_ui.experiments.policies import summarise_policies
from cotensor_ui.experiments.summary import find_comparison, list_comparisons, summarise_comparison
from cotensor_ui.tables import console, harmless, harmless_json
from cotensor_world.campaign_file.campaign import MAX_EVALUATIONS, Overrides
from cotensor_world.comparisons import Allotment, Comparison
from cotensor_world.contract import Budget
from cotensor_world.errors import CotensorError, InputError, excerpt
from cotensor_world.policies import Fate
from cotensor_world.quantities import plural
from cotensor_world.values import Value

MAX_FILES, MAX_SPENT, MAX_PROMPT_BYTES, MAX_TEXT = 64, 1_000_000, 8000, 2000
_EVALUATIONS, _SEEDS = 25, 5


@dataclass(frozen=True)
class Request:
    """The flags that shape a new comparison. None where one was not given."""

    arms: Sequence[str]
    priors: Sequence[str]
    adapted: str | None
    evaluations: int | None
    seeds: int | None
    tokens: int | None
    batch: int | None
    overrides: Overrides
    permit: Permit = UNTRUSTED

    @property
    def blank(self) -> bool:
        return self == Request((), (), None, None, None, None, None, Overrides())


def _json(value: Value) -> None:
    print(harmless_json(value.model_dump_json(indent=2)))


def _write(output: Path, content: bytes) -> None:
    try:
        write_whole(output, content)
    except (OSError, ValueError) as error:
        cause = f"the file cannot be written: {getattr(error, 'strerror', None) or error}"
        raise InputError(cause, "Name a file in a folder that you may write to", file=str(output)) from None


def _line(name: str, text: str | None) -> str | None:
    if text is not None and not (text.strip() and text.isprintable() and len(text) <= MAX_TEXT):
        raise InputError(f"{name} is {excerpt(text)}", f"Give one line of up to {MAX_TEXT} characters")
    return text and text.strip()


def _planned(campaigns: Campaigns, materials: Materials, given: Sequence[str], request: Request) -> Comparison:
    def number(name: str, value: int | None, default: int, most: int) -> int:
        return require_within(name, default if value is None else value, most)

    allotment = Allotment(
        evaluations=number("evaluations", request.evaluations, _EVALUATIONS, MAX_EVALUATIONS),
        tokens=number("tokens", request.tokens, Budget.model_fields["tokens"].default, 10**9),
        batch=number("batch", request.batch, 1, MAX_EVALUATIONS),
    )
    seeds = number("seeds", request.seeds, _SEEDS, MAX_SEEDS)
    arms = read_arms(request.arms, campaigns.reader.lineage(), _line("--adapted", request.adapted))
    if max(len(given), len(request.priors)) > MAX_FILES:
        raise InputError(f"there are over {MAX_FILES} spaces or priors", "Make several comparisons")
    found = [materials.find(name, request.overrides, request.permit) for name in dict.fromkeys(given)]
    priors = tuple(materials.find(name) for name in dict.fromkeys(request.priors))
    for material in (some for some in (*found, *priors) if not (some.contract or materials.recorded(some))):
        raise InputError(
            f"{material.name} holds no result that could be searched", "Give one that has timed generated designs"
        )
    if request.overrides != Overrides() and not any(material.contract for material in found):
        raise InputError("--target and --dim are for a campaign file, and these spaces are recorded", "Leave them out")
    spaces = tuple(space for at, material in enumerate(found) for space in materials.spaces(at, material))
    each = len(arms) * seeds * allotment.evaluations
    if each * len(spaces) > MAX_SPENT or (each > MAX_EVALUATIONS and any(some.contract for some in found)):
        cause = f"that is {each * len(spaces):,} evaluations in all"
        raise InputError(cause, f"Keep to {MAX_SPENT:,}, and to {MAX_EVALUATIONS:,} of any space that must be measured")
    return Comparison(
        owner=campaigns.user,
        materials=tuple(found),
        spaces=spaces,
        priors=priors,
        position=campaigns.reader.head().size,
        arms=arms,
        seeds=seeds,
        allotment=allotment,
    )


def _named(campaigns: Campaigns, materials: Materials, given: Sequence[str], request: Request, again: bool) -> str:
    """The comparison to finish and show."""
    name = find_comparison(campaigns.reader, given[0]) if len(given) == 1 and not os.path.exists(given[0]) else None
    if name is None:
        if again:
            raise InputError("--again takes the id of a comparison", "cotensor compare, with no argument, lists them")
        return begin(campaigns, _planned(campaigns, materials, given, request), materials)
    if not again and any(row.id.startswith(given[0].lower()) for row in campaigns.reader.campaigns(named=given[0])):
        raise InputError(f"{excerpt(given[0])} fits a comparison and a campaign", "Give more of the id")
    if not request.blank:
        raise InputError("a comparison keeps its arms, priors and budgets", "Leave those flags out, or start a new one")
    comparison = campaigns.reader.comparisons(name)[0].record
    assert isinstance(comparison, Comparison)
    repeat = comparison.model_copy(update={"owner": campaigns.user, "repeats": name})
    return begin(campaigns, repeat, materials) if again else name


def compare(given: Sequence[str], request: Request, again: bool, output: Path | None, as_json: bool) -> None:
    with Campaigns() as campaigns:
        if not given:
            if again or output or not request.blank:
                raise InputError("there is nothing to compare on", "Give a campaign file, a recorded space or an id")
            listing = list_comparisons(campaigns.reader)
            return _json(listing) if as_json else terminal.show_listing(console(), listing)
        materials = Materials(campaigns.reader, campaigns.site.default_target)
        name = _named(campaigns, materials, given, request, again)
        Runner(campaigns, name, materials, reporter()).finish(f"to carry on: cotensor compare {name}")
        summary = summarise_comparison(name, campaigns.reader.records(name))
    _json(summary) if as_json else terminal.show_comparison(console(), summary)
    if output:
        from cotensor_ui.web.experiments import report

        _write(output, report(summary).encode(errors="replace"))
    return None


def _prompt(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(4 * MAX_PROMPT_BYTES)
        text = "\n".join(content.decode(json.detect_encoding(content)).splitlines()).strip()
    except (OSError, ValueError) as error:
        cause = f"the prompt cannot be read: {getattr(error, 'strerror', None) or 'it is not Unicode text'}"
        raise InputError(cause, "Give a text file in UTF-8", file=str(path)) from None
    if not 0 < len(text.encode()) <= MAX_PROMPT_BYTES or "\0" in text:
        cause = "the prompt is empty" if not text else "the prompt is too long, or is not text"
        raise InputError(cause, f"Give up to {MAX_PROMPT_BYTES} bytes of text", file=str(path))
    return text


def _show_policies(campaigns: Campaigns, as_json: bool) -> None:
    policies = summarise_policies(campaigns.reader.lineage())
    _json(policies) if as_json else terminal.show_policies(console(), policies)


def learn(prompt: Path | None, model: str | None, as_json: bool) -> int:
    text, model = _prompt(prompt) if prompt else None, _line("--model", model)
    with Campaigns() as campaigns:
        ruling = Learner(campaigns, reporter()).learn(text, model)
        _show_policies(campaigns, as_json)
    return 0 if ruling.fate is Fate.ADOPTED else CotensorError.exit_code


def roll_back(reason: str | None, as_json: bool) -> None:
    with Campaigns() as campaigns:
        Learner(campaigns, reporter()).roll_back(_line("--reason", reason) or "")
        _show_policies(campaigns, as_json)


def list_policies(as_json: bool) -> None:
    with Campaigns() as campaigns:
        _show_policies(campaigns, as_json)


def _lines(examples: Iterable[Sequence[Value]]) -> list[str]:
    return list(dict.fromkeys(json.dumps({"messages": [m.model_dump() for m in some]}) + "\n" for some in examples))


def export(output: Path, as_json: bool) -> None:
    with Campaigns() as campaigns:
        lines = _lines(Learner(campaigns, reporter()).examples())
    if not lines:
        raise CotensorError("no current campaign improved on its first result", "Run more campaigns first")
    _write(output, "".join(lines).encode())
    done = {"output": str(output), "examples": len(lines)}
    print(json.dumps(done, indent=2) if as_json else harmless(f"Wrote {plural(len(lines), 'example')} to {output}"))
