"""`cotensor verify`: a new campaign, whose space is one foreign kernel's parameters."""

import os
import re
from pathlib import Path

from cotensor import api_commands
from cotensor.campaigns import BareDraft, Campaigns
from cotensor.client import NewKernel
from cotensor.client.upload import Upload
from cotensor.files import CampaignFile
from cotensor.importers.problems.recognition import Permit
from cotensor.kernel_files import is_source, read_kernel_file
from cotensor_world.campaign_file.campaign import Overrides
from cotensor_world.campaign_file.kernel import for_verifying, require_foreign
from cotensor_world.errors import InputError
from cotensor_world.foreign import SOURCE


def _draft(campaigns: Campaigns, campaign: Path, overrides: Overrides, permit: Permit) -> CampaignFile | BareDraft:
    if os.path.exists(campaign) or not re.fullmatch("[0-9a-fA-F]+", str(campaign)):
        return CampaignFile(campaign, overrides, campaigns.site.default_target, permit)
    if overrides != Overrides() or permit.workloads:
        raise InputError("a campaign in the ledger has its own target, sizes, budget and seed", "Leave out the flags")
    contract = campaigns.reader.opening(campaigns.reader.resolve(str(campaign))).contract
    space = {name: values for name, values in contract.space.items() if name != SOURCE}
    return BareDraft(contract.model_copy(update={"kernels": (), "space": space}))


def _on_server(server: str, campaign: Path, kernel: Path, overrides: Overrides, as_json: bool) -> int:
    """The file is read here too, for what the kernel's own file needs to know. A server takes only CUDA."""
    written = CampaignFile(campaign, overrides, lambda: "cuda", permit=None)
    with written.blamed():
        require_foreign(written.contract)
    given = NewKernel.model_validate(read_kernel_file(kernel, written.contract).model_dump(mode="json"))
    upload = Upload(campaign, overrides)
    upload.request = upload.request.model_copy(update={"kernel": given, "target": written.contract.target})
    return api_commands.create(server, upload, as_json)


def verify(
    campaign: Path, kernel: Path, overrides: Overrides, permit: Permit, server: str | None, as_json: bool
) -> int:
    if is_source(campaign):
        cause = "this is a kernel's source, where the campaign is expected"
        raise InputError(cause, "Give the campaign first: cotensor verify CAMPAIGN KERNEL", file=str(campaign))
    if server is not None:
        return _on_server(server, campaign, kernel, overrides, as_json)
    with Campaigns(report=api_commands.reporter()) as campaigns:
        draft = _draft(campaigns, campaign, overrides, permit)
        with draft.blamed():
            require_foreign(draft.contract)
        draft.contract = for_verifying(draft.contract, read_kernel_file(kernel, draft.contract))
        return api_commands.conclude(campaigns.summary(campaigns.run(draft)), as_json)
