"""What each command does. Results go to stdout and progress to stderr. Those that can end badly return an exit code."""

import json
import re
import shutil
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from cotensor.campaigns import Campaigns
from cotensor.doctor import examine
from cotensor.files import CampaignFile, default_target
from cotensor_store.home import Home
from cotensor_tools.targets import TOOLCHAINS
from cotensor_ui import terminal
from cotensor_ui.inspection import inspection
from cotensor_ui.summary import CampaignSummary
from cotensor_ui.tables import console, marked, table
from cotensor_world.campaign_file.campaign import Overrides
from cotensor_world.errors import CotensorError, InputError, UnavailableError, excerpt
from cotensor_world.targets import TARGETS, narrowed

DEMO, ACCELERATOR_DEMO = (Path(__file__).parent / name for name in ("demo.yaml", "demo_accelerator.yaml"))


def _campaigns() -> Campaigns:
    began = time.monotonic()
    return Campaigns(
        report=lambda line: print(f"[{time.monotonic() - began:5.1f} s] {line}", file=sys.stderr, flush=True)
    )


def read(
    file: Path, target: str | None, search: str | None, evaluations: int | None, seed: int, dims: Sequence[str]
) -> CampaignFile:
    sizes = {}
    for text in dims:
        if not (found := re.fullmatch(r"\s*(\w+)\s*=\s*([0-9]{1,18})\s*", text)):
            raise InputError(f"--dim {excerpt(text)} is not NAME=N", "Write it as --dim tokens=4096")
        sizes[found[1]] = int(found[2])
    return CampaignFile(file, Overrides(target, search, evaluations, seed, sizes))


def _present(summary: CampaignSummary, as_json: bool) -> None:
    if as_json:
        print(summary.model_dump_json(indent=2))
    else:
        terminal.show_campaign(console(), summary)


def _conclude(campaigns: Campaigns, campaign: str, as_json: bool, *, quiet: bool = False) -> int:
    summary = campaigns.summary(campaign)
    if not summary.designs:
        print(f"{summary.status}: {summary.reason}", file=sys.stderr)
    if not quiet:
        _present(summary, as_json)
    return 0 if summary.designs else UnavailableError.exit_code if summary.unavailable else CotensorError.exit_code


def run(file: CampaignFile, as_json: bool) -> int:
    with _campaigns() as campaigns:
        return _conclude(campaigns, campaigns.run(file), as_json)


def resume(identifier: str, as_json: bool) -> int:
    with _campaigns() as campaigns:
        campaigns.resume(campaign := campaigns.reader.resolve(identifier))
        return _conclude(campaigns, campaign, as_json)


def cancel(identifier: str, as_json: bool) -> None:
    with _campaigns() as campaigns:
        campaigns.cancel(campaign := campaigns.reader.resolve(identifier))
        _present(campaigns.summary(campaign), as_json)


def demo(as_json: bool) -> int:
    usable = {check.name for check in examine(Home.default(), only=("NVRTC", "CuPy")) if check.present}
    target = default_target() if len(usable) == 2 else "cpu"
    with _campaigns() as campaigns:
        campaign = campaigns.run(CampaignFile(DEMO, Overrides(target=target)))
        code = _conclude(campaigns, campaign, as_json, quiet=as_json)
        print(file=sys.stderr)
        hardware = campaigns.run(CampaignFile(ACCELERATOR_DEMO, Overrides()))
        code = _conclude(campaigns, hardware, as_json, quiet=as_json) or code
        if as_json:
            first, second = (campaigns.summary(name).model_dump(mode="json") for name in (campaign, hardware))
            print(json.dumps({**first, "accelerator": second}, indent=2, ensure_ascii=False))
    command = "cotensor" if Path(sys.argv[0]).name != "cotensor" or _on_path() else sys.argv[0]
    steps = [
        (f"{command} show {campaign} --source", "read the generated kernel"),
        (f"{command} show {hardware} --source", "read the accelerator's Verilog and its program"),
        (f"{command} audit", "check the ledger that holds the evidence"),
        (f"{command} doctor", "see what else this machine could do"),
        (f"cp {DEMO} mine.yaml", "start a campaign of your own"),
        (f"{command} run mine.yaml", "and run it"),
    ]
    print(
        "\nTry next:",
        *(f"  {step}  # {why}" for step, why in steps),
        sep="\n",
        file=sys.stderr if as_json else sys.stdout,
    )
    return code


def _on_path() -> bool:
    found = shutil.which("cotensor")
    return found is not None and Path(found).resolve() == Path(sys.argv[0]).resolve()


def inspect(file: CampaignFile, as_json: bool) -> None:
    contract, target = file.contract, TARGETS[file.contract.target]
    with file.blamed():
        device = TOOLCHAINS[contract.target].device_at_a_glance() or target.assumed_device
        found = inspection(contract, narrowed(target.designs(contract, device).space, contract))
    if as_json:
        print(found.model_dump_json(indent=2))
    else:
        terminal.show_inspection(console(), found)


def show(identifier: str, source: bool, as_json: bool) -> None:
    with _campaigns() as campaigns:
        summary = campaigns.summary(campaigns.reader.resolve(identifier))
        # A design's id narrows the view to that design.
        wanted = "" if summary.campaign.startswith(prefix := identifier.strip().lower()) else prefix
        kept = {
            key: tuple(d for d in getattr(summary, key) if d.id.startswith(wanted))
            for key in ("designs", "not_admitted")
        }
        summary = summary.model_copy(update=kept)
        if not source:
            _present(summary, as_json)
            return
        design = next(iter(summary.designs + summary.not_admitted[::-1]), None)
        if design is None or not design.sources:
            raise CotensorError(f"campaign {summary.campaign} has no design", f"See cotensor show {summary.campaign}")
        texts = {label: campaigns.reader.blob(name).decode() for label, name in design.sources.items()}
    if as_json:
        print(json.dumps({"design": design.id, "sources": texts}, indent=2))
    else:
        print(
            *(
                f"// ---- {design.status} design {design.id}, variant {label!r} ----\n{text}"
                for label, text in texts.items()
            ),
            sep="\n",
        )


def list_campaigns(as_json: bool) -> None:
    with _campaigns() as campaigns:
        rows = campaigns.listing(campaigns.reader.campaigns())
    if as_json:
        print(json.dumps({"campaigns": [row.model_dump() for row in rows]}, indent=2))
    elif rows:
        terminal.show_campaigns(console(), rows)
    else:
        print("No campaigns yet. Try: cotensor demo")


def doctor(as_json: bool) -> None:
    checks, target = examine(Home.default()), default_target()
    if as_json:
        print(json.dumps({"default_target": target, "checks": [check.model_dump() for check in checks]}, indent=2))
        return
    details = [check.detail if check.present else f"{check.detail} It would add {check.adds}." for check in checks]
    marks = [marked("ok" if check.present else "missing") for check in checks]
    table(console(), [""] * 3, zip(marks, [check.name for check in checks], details, strict=True), indent=0)
    print(f"\nThe default target here is {target}.")
