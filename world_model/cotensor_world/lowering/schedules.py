"""Which schedule each kind of stage gets on each target."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from cotensor_world.device import Cpu, Gpu
from cotensor_world.lowering.cpu import CpuKernel
from cotensor_world.lowering.cuda import CudaKernel
from cotensor_world.lowering.kernel import Kernel
from cotensor_world.lowering.lanes import Sized, SizedStage
from cotensor_world.lowering.matrix.cpu import CpuProduct
from cotensor_world.lowering.matrix.cuda_attention import CudaAttention
from cotensor_world.lowering.matrix.cuda_product import CudaProduct
from cotensor_world.lowering.matrix.planes import SizedProduct
from cotensor_world.lowering.matrix.rewriting import Units
from cotensor_world.lowering.matrix.stage import AttentionStage, ProductStage
from cotensor_world.lowering.stage import AnyStage, Stage
from cotensor_world.sizes import Ranges


@dataclass(frozen=True, eq=False)
class Schedules:
    kinds: Mapping[type[AnyStage], type[Kernel]]
    units: Callable[[Gpu | Cpu], Units]

    def kind(self, stage: AnyStage) -> type[Kernel]:
        return self.kinds[type(stage)]


def sized_over(stage: AnyStage, dims: Ranges) -> Sized:
    if isinstance(stage, ProductStage):
        return SizedProduct(stage, dims)
    assert isinstance(stage, Stage)
    return SizedStage(stage, dims)


CUDA = Schedules(
    {Stage: CudaKernel, ProductStage: CudaProduct, AttentionStage: CudaAttention},
    lambda device: Units.MATRIX if isinstance(device, Gpu) and device.capability >= 80 else Units.NONE,
)
CPU = Schedules({Stage: CpuKernel, ProductStage: CpuProduct}, lambda _: Units.VECTOR)
