"""What ATen's operators mean in the region language. PyTorch's own decompositions reduce the others to these."""

from cotensor.importers.pytorch.rules import losses, pointwise, products, reductions, shapes, updates, windows
from cotensor.importers.pytorch.rules.table import POINTWISE, RULES, Result, Site, unsupported

__all__ = [
    "POINTWISE",
    "RULES",
    "Result",
    "Site",
    "losses",
    "pointwise",
    "products",
    "reductions",
    "shapes",
    "unsupported",
    "updates",
    "windows",
]
