"""The commands that need only the `Api`, and so work on a server. Results go to stdout and progress to stderr."""

import json
import shlex
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from cotensor.client import CampaignSummary, NewRecheck, every
from cotensor.client.upload import Upload
from cotensor.connection import connect
from cotensor.service.api import Api
from cotensor_ui import terminal
from cotensor_ui.deployments import show_deployments
from cotensor_ui.summary import DesignSummary
from cotensor_ui.tables import console, harmless, harmless_json, table
from cotensor_world.campaign_file.campaign import Overrides
from cotensor_world.errors import CotensorError, UnavailableError
from cotensor_world.records import Status

_POLL_SECONDS = 0.3


def reporter() -> Callable[[str], None]:
    began = time.monotonic()
    return lambda line: print(f"[{time.monotonic() - began:5.1f} s] {harmless(line)}", file=sys.stderr, flush=True)


def _flags(server: str | None) -> str:
    return "" if server is None else f" --server {shlex.quote(server)}"


def _present(summary: CampaignSummary, as_json: bool, server: str | None, about: str = "") -> None:
    if as_json:
        print(harmless_json(summary.model_dump_json(indent=2)))
    else:
        terminal.show_campaign(console(), summary, about, _flags(server))


def conclude(
    summary: CampaignSummary, as_json: bool, server: str | None = None, *, quiet: bool = False, about: str = ""
) -> int:
    """Shows a campaign that has ended, or is left to outside proposers, and returns the exit code."""
    well = summary.designs or (summary.idle and summary.status == Status.RUNNING)
    if not well:
        print(harmless(f"{summary.status}: {summary.reason}"), file=sys.stderr)
    if not quiet:
        _present(summary, as_json, server, about)
    return 0 if well else UnavailableError.exit_code if summary.unavailable else CotensorError.exit_code


def _narrowed(api: Api, summary: CampaignSummary, identifier: str) -> tuple[CampaignSummary, DesignSummary | None]:
    """If the id is a design's, the summary of that design alone, and its verdict in force."""
    if summary.campaign.startswith(prefix := identifier.strip().lower()):
        return summary, None
    verdicts = [design for design in every(api.verdicts, summary.campaign) if design.id.startswith(prefix)]
    named = tuple(sorted(verdicts, key=lambda design: not design.stale)[-1:])
    admitted = tuple(design for design in named if design.status == Status.ADMITTED)
    kept = {"designs": admitted, "not_admitted": () if admitted else named}
    return summary.model_copy(update=kept), next(iter(named), None)


def conclude_recheck(
    api: Api, summary: CampaignSummary, identifier: str, technology: Path | None, as_json: bool, server: str | None
) -> int:
    """If a design was named, the status, the reason and the exit code are that design's."""
    if technology:
        note = f"only the library and the corner of {technology} were taken; the campaign keeps its own constraints"
        print(harmless(f"note: {note}"), file=sys.stderr)
    summary, design = _narrowed(api, summary, identifier)
    if design:
        reason = "; ".join(design.stale) or design.shortfall
        summary = summary.model_copy(update={"status": design.status, "reason": reason})
    return conclude(summary, as_json, server, about=design.id if design else "")


def run(server: str, file: Path, overrides: Overrides, as_json: bool) -> int:
    return create(server, Upload(file, overrides), as_json)


def create(server: str, upload: Upload, as_json: bool) -> int:
    report = reporter()
    with connect(server) as api:
        try:
            with upload.blamed():
                summary = api.create(upload.request)
        except KeyboardInterrupt:
            report(f"the campaign may have been created: see cotensor list{_flags(server)}")
            raise
        return conclude(_watch(api, server, summary, report), as_json, server)


def resume(server: str, identifier: str, as_json: bool) -> int:
    report = reporter()
    with connect(server) as api:
        return conclude(_watch(api, server, api.resume(identifier), report), as_json, server)


def recheck(server: str, identifier: str, technology: Path | None, as_json: bool) -> int:
    upload, report = Upload(technology, Overrides()) if technology else None, reporter()
    with connect(server) as api:
        with upload.blamed() if upload else nullcontext():
            summary = api.recheck(identifier, NewRecheck(technology=upload.request if upload else None))
        return conclude_recheck(api, _watch(api, server, summary, report), identifier, technology, as_json, server)


def _watch(api: Api, server: str, summary: CampaignSummary, report: Callable[[str], None]) -> CampaignSummary:
    campaign, shown = summary.campaign, list[str]()
    try:
        report(f"campaign {campaign}: {summary.name}, {summary.target}")
        while summary.status == Status.RUNNING:
            lines = _progress(summary)
            for line in lines:
                if line not in shown:
                    report(line)
            shown = lines
            if summary.idle:
                break
            time.sleep(_POLL_SECONDS)
            summary = api.campaign(campaign)
    except KeyboardInterrupt:
        report(f"the campaign runs on; to stop it: cotensor cancel {campaign}{_flags(server)}")
        raise
    except UnavailableError:
        report(f"the campaign is kept; when the server is back: cotensor show {campaign}{_flags(server)}")
        raise
    return summary


def _progress(summary: CampaignSummary) -> list[str]:
    lines = [
        summary.device and f"on {summary.device}",
        *(f"warning: {warning}" for warning in summary.warnings),
        f"{summary.evaluations}/{summary.budget} evaluated" if summary.evaluations else None,
        summary.reason,
    ]
    return [line for line in lines if line]


def cancel(server: str | None, identifier: str, as_json: bool) -> None:
    with connect(server) as api:
        _present(api.cancel(identifier), as_json, server)


def show(server: str | None, identifier: str, source: bool, as_json: bool) -> None:
    with connect(server) as api:
        summary, _ = _narrowed(api, api.campaign(identifier), identifier)
        if not source:
            _present(summary, as_json, server)
            show_deployments(console(), () if as_json else every(api.deployments, identifier))
            return
        design = next(iter(summary.designs + summary.not_admitted[::-1]), None)
        if design is None or not design.sources:
            raise CotensorError(f"campaign {summary.campaign} has no design", f"See cotensor show {summary.campaign}")
        texts = {label: api.artefact(name).decode(errors="replace") for label, name in design.sources.items()}
    if as_json:
        print(json.dumps({"design": design.id, "sources": texts}, indent=2))
    else:
        for label, text in texts.items():
            print(harmless(f"// ---- {design.status} design {design.id}, variant {label!r} ----\n{text}"))


def list_campaigns(server: str | None, as_json: bool) -> None:
    with connect(server) as api:
        rows = list(every(api.campaigns))
    if as_json:
        print(json.dumps({"campaigns": [row.model_dump() for row in rows]}, indent=2))
    elif rows:
        terminal.show_campaigns(console(), rows)
    else:
        print(f"No campaigns yet. Try: cotensor {'demo' if server is None else 'run FILE'}")


def workers(server: str | None, as_json: bool) -> None:
    with connect(server) as api:
        rows = list(every(api.workers))
    if as_json:
        print(json.dumps({"workers": [row.model_dump() for row in rows]}, indent=2))
    elif rows:
        cells = ([row.name, ", ".join(row.does), row.device or "", "busy" if row.busy else "free"] for row in rows)
        table(console(), ["worker", "does", "device", "state"], cells, indent=0)
    else:
        print("No workers. Without a broker none is needed; with one, start cotensor worker and cotensor verifier.")
