"""Prints a plan as C. OpenMP pragmas mark its threads and its SIMD loops; it is right without them too."""

from cotensor_tools.printing.c_rows import RowFunction
from cotensor_tools.printing.c_source import CPrinter
from cotensor_tools.printing.matrix.c_product import ProductFunction
from cotensor_tools.printing.source import Lines, header
from cotensor_world.lowering.cpu import CpuKernel
from cotensor_world.lowering.kernel import Kernel
from cotensor_world.lowering.matrix.cpu import CpuProduct
from cotensor_world.lowering.plan import Plan

HEADERS = ("arithmetic.h", "common.h")


def _printer(plan: Plan, kernel: Kernel, out: Lines) -> CPrinter:
    if isinstance(kernel, CpuProduct):
        return ProductFunction(plan, kernel, out)
    assert isinstance(kernel, CpuKernel)
    return RowFunction(plan, kernel, out)


def print_c(plan: Plan) -> str:
    out = Lines()
    printers = [_printer(plan, kernel, out) for kernel in plan.kernels]
    for printer in printers:
        printer.print()
    headers = dict.fromkeys([*HEADERS, *(name for printer in printers for name in printer.headers)])
    return "\n".join([*map(header, headers), str(out)])
