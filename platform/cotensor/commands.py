"""The commands that use this machine's tools. Those that can end badly return an exit code."""

import json
import os
import shutil
import sys
from pathlib import Path

from cotensor.api_commands import conclude, conclude_recheck, reporter
from cotensor.campaigns import BROKER_VARIABLE, Campaigns
from cotensor.doctor import examine
from cotensor.examples import ACCELERATOR_DEMO, DEMO
from cotensor.files import CampaignFile
from cotensor.importers.problems.recognition import Permit
from cotensor.service.service import Service
from cotensor_store.home import Home
from cotensor_tools.targets import TOOLCHAINS, local_target
from cotensor_ui import terminal
from cotensor_ui.inspection import inspection
from cotensor_ui.tables import console, marked, table
from cotensor_world.campaign_file.campaign import Overrides
from cotensor_world.targets import TARGETS, design_space


def _default_target() -> str:
    if not os.environ.get(BROKER_VARIABLE):
        return local_target()
    with Campaigns() as campaigns:
        return campaigns.site.default_target()


def run(file: Path, overrides: Overrides, permit: Permit, as_json: bool) -> int:
    written = CampaignFile(file, overrides, _default_target, permit)
    with Campaigns(report=reporter()) as campaigns:
        return conclude(campaigns.summary(campaigns.run(written)), as_json)


def resume(identifier: str, as_json: bool) -> int:
    with Campaigns(report=reporter()) as campaigns:
        campaigns.resume(campaign := campaigns.reader.resolve(identifier))
        return conclude(campaigns.summary(campaign), as_json)


def recheck(identifier: str, technology: Path | None, as_json: bool) -> int:
    written = CampaignFile(technology, Overrides(), _default_target) if technology else None
    with Campaigns(report=reporter()) as campaigns:
        summary = campaigns.summary(campaigns.recheck(identifier, written))
        return conclude_recheck(Service(campaigns).local(), summary, identifier, technology, as_json, None)


def demo(as_json: bool) -> int:
    usable = {check.name for check in examine(Home.default(), only=("NVRTC", "CuPy")) if check.present}
    target = local_target() if len(usable) == 2 else "cpu"
    with Campaigns(report=reporter()) as campaigns:
        campaign = campaigns.run(CampaignFile(DEMO, Overrides(target=target)))
        code = conclude(campaigns.summary(campaign), as_json, quiet=as_json)
        print(file=sys.stderr)
        hardware = campaigns.run(CampaignFile(ACCELERATOR_DEMO, Overrides()))
        code = conclude(campaigns.summary(hardware), as_json, quiet=as_json) or code
        if as_json:
            first, second = (campaigns.summary(name).model_dump(mode="json") for name in (campaign, hardware))
            print(json.dumps({**first, "accelerator": second}, indent=2, ensure_ascii=False))
    command = "cotensor" if Path(sys.argv[0]).name != "cotensor" or _on_path() else sys.argv[0]
    steps = [
        (f"{command} show {campaign} --source", "read the generated kernel"),
        (f"{command} show {hardware} --source", "read the accelerator's Verilog and its program"),
        (f"{command} serve", "see both in a browser, and review them"),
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


def inspect(path: Path, overrides: Overrides, permit: Permit, as_json: bool) -> None:
    file = CampaignFile(path, overrides, permit=permit)
    contract, target = file.contract, TARGETS[file.contract.target]
    with file.blamed():
        device = TOOLCHAINS[contract.target].device_at_a_glance() or target.assumed_device
        found = inspection(contract, design_space(contract, device)[1])
    if as_json:
        print(found.model_dump_json(indent=2))
    else:
        terminal.show_inspection(console(), found)


def doctor(as_json: bool) -> None:
    checks, target = examine(Home.default()), local_target()
    if as_json:
        print(json.dumps({"default_target": target, "checks": [check.model_dump() for check in checks]}, indent=2))
        return
    details = [check.detail if check.present else f"{check.detail} It would add {check.adds}." for check in checks]
    marks = [marked("ok" if check.present else "missing") for check in checks]
    table(console(), [""] * 3, zip(marks, [check.name for check in checks], details, strict=True), indent=0)
    print(f"\nThe default target here is {target}.")
