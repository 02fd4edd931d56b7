"""What the proofs of a plan take on trust."""

from cotensor_world.lowering.cpu import CpuKernel
from cotensor_world.lowering.cuda import CudaKernel
from cotensor_world.lowering.kernel import Kernel
from cotensor_world.lowering.matrix.cpu import CpuProduct
from cotensor_world.lowering.matrix.cuda_attention import CudaAttention
from cotensor_world.lowering.matrix.cuda_product import CudaProduct
from cotensor_world.lowering.plan import Plan

_ALWAYS = (
    "isl, and the prover's changes of variable",
    "the tracing of the region into stages",
    "the printer, which spells the proved nest",
    "the compiler",
)
_GPU = "the vector moves of vectors.cuh"
_TILES = "the inside of matrix/tiles.cuh, and the copy engine"
_TAKES = "take.h, which keeps each index from data in range, and whose flag any thread may set"
_BY_KIND: dict[type[Kernel], tuple[str, ...]] = {
    CudaKernel: (_GPU, "the states and the warp shuffle of reductions.cuh"),
    CpuKernel: ("OpenMP's sharing of a loop", "the states of reductions.h"),
    CudaProduct: (_GPU, _TILES, "the inside of matrix/product.cuh: its order of tiles, its pipeline and its barriers"),
    CudaAttention: (
        _GPU,
        _TILES,
        "the inside of matrix/attention.cuh: its order of tiles, its masking, its pipeline and its barriers",
    ),
    CpuProduct: ("OpenMP's sharing of a loop", "the patch of a product, and the padding and reuse of packed operands"),
}


def trusted(plan: Plan) -> tuple[str, ...]:
    own = (part for kernel in plan.kernels for part in _BY_KIND[type(kernel)])
    return tuple(dict.fromkeys((*_ALWAYS, *own, *[_TAKES] * bool(plan.region.takes))))
