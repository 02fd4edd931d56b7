"""The multiply-adds that a region cannot do without."""

from cotensor_world.lowering.fusion import fusions
from cotensor_world.lowering.matrix.hoisting import factors
from cotensor_world.lowering.matrix.rewriting import Units
from cotensor_world.lowering.matrix.stage import AttentionStage, ProductStage
from cotensor_world.region import Region
from cotensor_world.sizes import Shape

_SAMPLED_ROWS = 256


def _unmasked(stage: ProductStage, shape: Shape) -> float:
    if not isinstance(stage, AttentionStage):
        return 1
    rows = stage.rows.at(shape)
    sample = range(rows // _SAMPLED_ROWS // 2, rows, max(rows // _SAMPLED_ROWS, 1))
    return sum(len(stage.keys(shape, row, row)) for row in sample) / len(sample) / stage.depth.at(shape)


def needed_macs(region: Region, shape: Shape) -> int:
    """Without those of masked keys, or of results that nothing reads."""
    if not factors(region):
        return 0
    stages = (stage for stage in fusions(region, Units.MATRIX)[0].stages if isinstance(stage, ProductStage))
    return round(sum(stage.macs.at(shape) * _unmasked(stage, shape) for stage in stages))
