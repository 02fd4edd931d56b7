"""What every kind of stage needs when it is printed as CUDA C++."""

from collections.abc import Iterator
from contextlib import contextmanager

from cotensor_tools.printing.source import parameters
from cotensor_tools.printing.takes import TakePrinter
from cotensor_world.lowering.scalars import COL, ROW, Access, Scalar
from cotensor_world.program import Launch


class CudaPrinter(TakePrinter):
    @property
    def instructions(self) -> list[str]:
        """Definitions that only a GPU's compiler can take."""
        return []

    def is_live(self, scalar: Scalar) -> str:
        row, col = self.each_lane[ROW], self.each_lane[COL]
        return " && ".join([f"{row} < rows"] * scalar.on_row + [f"{col} >= 0 && {col} < cols"] * scalar.on_col) or "1"

    def loader(self, access: Access, lanes: int, once: bool = False) -> str:
        flags = f", {str(once).lower()}, true" if access.buffer in self.stage.overwritten else ", true" * once
        return f"ct::load<{lanes}{flags}>"

    @contextmanager
    def unrolled(self, variable: str, count: int) -> Iterator[None]:
        self.out.add("#pragma unroll")
        with self.out.block(f"for (int {variable} = 0; {variable} < {count}; ++{variable})"):
            yield

    @contextmanager
    def entry(self, launch: Launch, resident: int = 0) -> Iterator[None]:
        """`resident` blocks must fit a multiprocessor's registers."""
        bounds = f"{launch.threads}, {resident}" if resident else launch.threads
        cluster = f" __cluster_dims__({launch.cluster}, 1, 1)" * (launch.cluster > 1)
        maps = [("const __grid_constant__ ct::Map", f"map{number}") for number in range(len(launch.maps))]
        head = f'extern "C" __global__ void __launch_bounds__({bounds}){cluster} {launch.entry}'
        with self.definition(head, parameters(self.plan.region.signature, "__restrict__") + maps):
            yield
