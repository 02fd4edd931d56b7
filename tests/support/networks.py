"""Workload files read as the commands read them, and the public ones where a checkout has them."""

from pathlib import Path

from cotensor.files import CampaignFile
from cotensor_world.analysis import multiply_accumulates
from cotensor_world.campaign_file.campaign import Overrides

PUBLIC = Path(__file__).parents[3] / "shared" / "data"


def contract_of(path, content=None, **overrides):
    if content is not None:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return CampaignFile(path, Overrides(**overrides)).contract


def macs(contract):
    return [multiply_accumulates(layer.source.region, {}) for layer in contract.workload]


def extents(layer):
    signature = layer.source.region.signature
    return {tensor.name: tensor.extents({}) for tensor in signature.inputs + signature.outputs}
