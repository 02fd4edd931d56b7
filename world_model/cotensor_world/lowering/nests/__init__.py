"""A kernel's schedule, spelled out as a nest of loops, guards, accesses and barriers.

The printers print a nest and decide nothing about it; the verifier's proofs read the same nest. `expressions` and
`statements` are its form, and each other module builds it for one kind of kernel. Search never needs one.
"""

from cotensor_world.lowering.cpu import CpuKernel
from cotensor_world.lowering.cuda import CudaKernel
from cotensor_world.lowering.kernel import Kernel
from cotensor_world.lowering.matrix.cpu import CpuProduct
from cotensor_world.lowering.matrix.cuda_attention import CudaAttention
from cotensor_world.lowering.matrix.cuda_product import CudaProduct
from cotensor_world.lowering.nests.cpu_product import CpuProductNest
from cotensor_world.lowering.nests.cpu_rows import CpuRowNest
from cotensor_world.lowering.nests.cuda_rows import CudaRowNest
from cotensor_world.lowering.nests.cuda_tiles import AttentionNest, ProductNest
from cotensor_world.lowering.nests.statements import Nest


def nests_of(kernel: Kernel) -> tuple[Nest, ...]:
    """One for each of its launches."""
    match kernel:
        case CudaKernel():
            return tuple(CudaRowNest(kernel, phase).nest() for phase in kernel.phases)
        case CudaProduct():
            return tuple(ProductNest(kernel).nest(phase) for phase in kernel.phases)
        case CudaAttention():
            return (AttentionNest(kernel).nest(),)
        case CpuProduct():
            return (CpuProductNest(kernel).nest(),)
    assert isinstance(kernel, CpuKernel)
    return (CpuRowNest(kernel).nest(),)
