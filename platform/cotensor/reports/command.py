"""`cotensor report`."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cotensor.api_commands import reporter
from cotensor.connection import connect
from cotensor.reports.evaluations import gather
from cotensor.reports.tables import as_csv, as_t4
from cotensor.service.api import Api
from cotensor_ui.tables import harmless
from cotensor_world.errors import InputError, excerpt, suggest

DATASET = "flashinfer"
_TEXTS: dict[str, Callable[[Api, str], str]] = {
    "html": lambda api, campaign: api.report(campaign),
    "csv": lambda api, campaign: as_csv(gather(api, campaign)),
    "t4": lambda api, campaign: as_t4(gather(api, campaign)),
}
_SUFFIXES = {"html": ".html", "csv": ".csv", "t4": ".json", DATASET: ""}


def _format(given: str | None, output: Path | None) -> str:
    if given is None:
        return {".csv": "csv", ".json": "t4", ".t4": "t4"}.get(output.suffix.lower() if output else "", "html")
    if (name := given.lower().removesuffix("-bench")) not in _SUFFIXES:
        raise InputError(f"unknown format {excerpt(given)}", suggest(given, _SUFFIXES))
    return name


def _destination(output: Path | None, campaign: str, form: str) -> Path:
    return output or Path(f"cotensor-{re.sub('[^0-9a-f]', '', campaign)}{_SUFFIXES[form]}")


@contextmanager
def _writing(output: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = f"the report cannot be written: {getattr(error, 'strerror', None) or error}"
        raise InputError(cause, "Give --output a file in a folder that you may write to", file=str(output)) from None


def _dataset(server: str | None, identifier: str, output: Path | None, trusted: bool) -> dict[str, object]:
    if server is not None:
        cause = "a FlashInfer-Bench folder comes of a definition's Python, and a server never runs that"
        raise InputError(cause, "Leave out --server, on the machine that ran the campaign")
    from cotensor.campaigns import Campaigns
    from cotensor.reports.dataset import make_dataset, write_dataset

    if output and os.path.isfile(output):
        raise InputError("this is a file, and the format is a folder", "Give --output a folder", file=str(output))
    with Campaigns() as campaigns:
        campaign, dataset = (
            campaigns.reader.resolve(identifier),
            make_dataset(campaigns, identifier, trusted, reporter()),
        )
    with _writing(output := _destination(output, campaign, DATASET)):
        size = write_dataset(dataset, output)
    traces = Counter(trace.evaluation.status for trace in dataset.traces if trace.evaluation)
    return {
        "campaign": campaign,
        "output": str(output),
        "bytes": size,
        "solution": dataset.solution.name,
        "traces": traces,
    }


def _file(server: str | None, identifier: str, output: Path | None, form: str) -> dict[str, object]:
    with connect(server) as api:
        campaign = api.campaign(identifier).campaign
        content = _TEXTS[form](api, campaign).encode(errors="replace")
    with _writing(output := _destination(output, campaign, form)):
        output.write_bytes(content)
    return {"campaign": campaign, "output": str(output), "bytes": len(content)}


def report(
    server: str | None, identifier: str, output: Path | None, given: str | None, trusted: bool, as_json: bool
) -> None:
    form = _format(given, output)
    done = _dataset(server, identifier, output, trusted) if form == DATASET else _file(server, identifier, output, form)
    print(json.dumps(done | {"format": form}, indent=2) if as_json else harmless(f"Wrote {done['output']}"))
