"""What every kind of stage needs when it is printed as C."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from cotensor_tools.printing.source import CODED, Lines, parameters
from cotensor_tools.printing.takes import TakePrinter
from cotensor_world.dtypes import DType
from cotensor_world.lowering.kernel import Kernel
from cotensor_world.lowering.plan import Plan
from cotensor_world.lowering.scalars import Access, Scalar, Store


class CPrinter(TakePrinter):
    def __init__(self, plan: Plan, kernel: Kernel, out: Lines) -> None:
        super().__init__(plan, kernel, out)
        self.entry_name, self.threads = plan.name(kernel), kernel.threads

    @contextmanager
    def parallel_entry(self) -> Iterator[None]:
        with self.definition(f"void {self.entry_name}", parameters(self.plan.region.signature, "restrict")):
            self.out.add(f"#pragma omp parallel num_threads({self.threads})")
            with self.out.block():
                yield

    @contextmanager
    def simd(self, count: str | int) -> Iterator[None]:
        self.out.add("#pragma omp simd")
        with self.out.block(f"for (int l = 0; l < {count}; ++l)"):
            yield

    @abstractmethod
    def stride(self, access: Access) -> int | None:
        """Between neighbouring lanes, if it is known to be one number."""

    def element(self, access: Access) -> str:
        """Lane `l` of an access, in a form that the compiler can see is a run where it is one."""
        stride = self.stride(access)
        if stride is None:
            return f"*({self.address(access, self.each_lane)})"
        return f"({self.address(access)})[{'0' if stride == 0 else 'l' if stride == 1 else f'l * {stride}LL'}]"

    def read(self, _: Scalar, access: Access) -> str:
        dtype, element = access.buffer.dtype, self.element(access)
        if dtype is DType.BOOL:
            return f"{element} != 0"
        return f"ct_read_{dtype}({element})" if dtype in CODED else element

    def is_live(self, scalar: Scalar) -> str:
        return "1"  # no loop runs past the stage

    def written(self, store: Store) -> str:
        dtype, value = store.access.buffer.dtype, self.use(store.value)
        return f"ct_write_{dtype}({value})" if dtype in CODED else value
