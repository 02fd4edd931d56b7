"""The distributions that inputs are drawn from. Each is there because some wrong kernel passes all the others."""

from dataclasses import dataclass
from enum import Enum, auto

from cotensor_world.region import Node, Region, ordered


class Pattern(Enum):
    DENSE = auto()
    POSITIVE = auto()
    NEGATIVE = auto()
    TIES = auto()
    LANDMARKS = auto()
    MAGNITUDES = auto()
    HUGE = auto()
    UNEVEN_ROWS = auto()
    CONSTANT_LINES = auto()
    # The rest are zero in most places.
    SPARSE = auto()
    ONE_HOT = auto()
    FIRST = auto()
    LAST = auto()
    ZERO_ROWS = auto()
    WINDOW = auto()


@dataclass(frozen=True)
class Distribution:
    name: str
    scale: float = 1.0
    offset: float = 0.0
    pattern: Pattern = Pattern.DENSE
    everywhere: bool = False
    """It applies to every input. Otherwise only the largest follow it, and weights stay normal."""
    ordinary: bool = False
    """Like real data, not a stress: it keeps off the ends of declared ranges, and a declared tolerance is strict."""
    window: tuple[float, float] = (0, 1)
    """The part of the flat tensor that is not zero, for WINDOW."""
    weights: float = 0.0
    """If not 0, products' weights have this scale, and are zero but for a few terms of each sum."""


NORMAL = Distribution("normal", ordinary=True)
DISTRIBUTIONS = (
    NORMAL,
    Distribution("normal × 100", 100),
    Distribution("one-hot", pattern=Pattern.ONE_HOT),
    Distribution("normal × 0.01", 0.01),
    Distribution("normal + 1000", offset=1000),
    Distribution("positive", pattern=Pattern.POSITIVE, everywhere=True, ordinary=True),
    Distribution("1% sparse", pattern=Pattern.SPARSE),
    Distribution("normal + 30000", offset=30000),
    Distribution("exact ties", 40, pattern=Pattern.TIES, everywhere=True),
    Distribution("negative", pattern=Pattern.NEGATIVE),
    Distribution("normal − 3000", offset=-3000),
    Distribution("normal × 0.0001", 1e-4),
    Distribution("all inputs × 8", 8, everywhere=True),
    Distribution("first position only", pattern=Pattern.FIRST),
    Distribution("last position only", pattern=Pattern.LAST),
    Distribution("zero rows", pattern=Pattern.ZERO_ROWS),
    Distribution("constant rows and columns", pattern=Pattern.CONSTANT_LINES),
    Distribution("landmark", pattern=Pattern.LANDMARKS, everywhere=True),
)
_FOR_CHAINS = (
    Distribution("sparse weights", everywhere=True, weights=0.25),
    Distribution("positive, sparse weights", pattern=Pattern.POSITIVE, everywhere=True, weights=0.125),
)
_UNEVEN_ROWS = Distribution("unevenly scaled", pattern=Pattern.UNEVEN_ROWS)
_EXTREMES = (
    Distribution("tiny and huge", pattern=Pattern.MAGNITUDES),
    # Against a finite number that stands in for an infinity.
    Distribution("huge and negative", offset=-1, pattern=Pattern.HUGE),
    Distribution("huge and positive", offset=1, pattern=Pattern.HUGE),
)
_HIGHEST = Distribution("high integer", offset=1, everywhere=True)


def products_in(node: Node) -> list[Node]:
    return [part for part in ordered([node], lambda part: part.args) if part.terms.terms]


def distributions_for(region: Region) -> tuple[Distribution, ...]:
    """Dense weights widen a bound by the root of their depth, so that after a few products it says nothing."""
    chained = any(len(products_in(node)) > 1 for node in region.nodes if node.terms.terms)
    return (NORMAL, *_FOR_CHAINS * chained, *DISTRIBUTIONS[1:])


def foreign_distributions(region: Region) -> tuple[Distribution, ...]:
    """With more, against shortcuts that no schedule of ours takes. A product of huge terms says nothing."""
    multiplies = any(node.terms.terms for node in region.nodes)
    whole = any(tensor.shape and not tensor.dtype.is_float for tensor in region.signature.inputs)
    return (*distributions_for(region), _UNEVEN_ROWS, *_EXTREMES * (not multiplies), *[_HIGHEST] * whole)


def windows(count: int) -> tuple[Distribution, ...]:
    """Draws that between them cover every position. In each, a lost term is a large share of a long sum."""
    return tuple(
        Distribution(f"windowed ({n + 1} of {count})", pattern=Pattern.WINDOW, window=(n / count, (n + 1) / count))
        for n in range(count)
    )
