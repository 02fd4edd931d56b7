"""Spells the indices that come from data, and their check."""

from abc import abstractmethod
from collections.abc import Callable, Mapping

from cotensor_tools.printing.source import StagePrinter
from cotensor_world.lowering.scalars import Access, Scalar
from cotensor_world.region import Op
from cotensor_world.sizes import Size


class TakePrinter(StagePrinter):
    @property
    def headers(self) -> tuple[str, ...]:
        return (*self.HEADERS, *["take.h"] * bool(self.stage.positions))

    @abstractmethod
    def is_live(self, scalar: Scalar) -> str:
        """A condition that fails where the row or the column that it is computed for lies outside the stage."""

    def index(self, size: Size, loops: Mapping[str, str] | None = None) -> str:
        widen = "" if self.widths.narrow else "(long long)"
        names = {name: widen + self.use(scalar) for name, scalar in self.stage.checks.items()}
        return super().index(size, {**(loops or self.first_lane), **names})

    def expression(self, scalar: Scalar, load: Callable[[Scalar, Access], str]) -> str:
        if scalar.op is Op.POSITION:
            index, extent = self.use(scalar.args[0]), self.index(scalar.position.extent)
            return f"ct_position({index}, {extent}, {self.is_live(scalar)}, scratch, {scalar.value})"
        if scalar.op is Op.TAKE:
            return self.use(scalar.args[0])
        return super().expression(scalar, load)
