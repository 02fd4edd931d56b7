"""Prints a plan as CUDA C++ that needs no header."""

from cotensor_tools.printing.cuda_rows import RowEntry
from cotensor_tools.printing.cuda_source import CudaPrinter
from cotensor_tools.printing.matrix.cuda_attention import AttentionPrinter
from cotensor_tools.printing.matrix.cuda_product import ProductPrinter
from cotensor_tools.printing.source import Lines, header
from cotensor_world.lowering.cuda import CudaKernel
from cotensor_world.lowering.kernel import Kernel
from cotensor_world.lowering.matrix.cuda_attention import CudaAttention
from cotensor_world.lowering.matrix.cuda_product import CudaProduct
from cotensor_world.lowering.plan import Plan

HEADERS = ("intrinsics.cuh", "arithmetic.cuh", "common.h", "vectors.cuh")


def _printers(plan: Plan, kernel: Kernel, out: Lines) -> list[CudaPrinter]:
    if isinstance(kernel, CudaProduct):
        return [ProductPrinter(plan, kernel, out)]
    if isinstance(kernel, CudaAttention):
        return [AttentionPrinter(plan, kernel, out)]
    assert isinstance(kernel, CudaKernel)
    return [RowEntry(plan, kernel, out, phase) for phase in kernel.phases]


def print_cuda(plan: Plan) -> str:
    out = Lines()
    printers = [printer for kernel in plan.kernels for printer in _printers(plan, kernel, out)]
    headers = dict.fromkeys([*HEADERS, *(name for printer in printers for name in printer.headers)])
    if instructions := dict.fromkeys(text for printer in printers for text in printer.instructions):
        out.add("#ifdef __CUDA_ARCH__", *instructions, "#endif", "")
    for printer in printers:
        printer.print()
    return "\n".join([*map(header, headers), str(out)])
