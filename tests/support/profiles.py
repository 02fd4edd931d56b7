"""What some GPUs say of themselves. The figures are from public deviceQuery and nvidia-smi listings, and from the
limits that NVIDIA gives for each compute capability. A driver for CUDA 13.0 is assumed of each."""

from typing import NamedTuple

from cotensor_tools.runtime.capabilities import Capabilities


class Profile(NamedTuple):
    capability: int
    multiprocessors: int
    shared_per_block: int
    mebibytes: int

    @property
    def attributes(self):
        return {
            "ComputeCapabilityMajor": self.capability // 10,
            "ComputeCapabilityMinor": self.capability % 10,
            "MultiProcessorCount": self.multiprocessors,
            "MaxThreadsPerBlock": 1024,
            "MaxSharedMemoryPerBlockOptin": self.shared_per_block,
            "ClusterLaunch": int(self.capability >= 90),
            "DriverVersion": 13000,
        }

    def capabilities(self, identity="card", without=(), **changed):
        known = {name: value for name, value in self.attributes.items() if name not in without}
        return Capabilities.of_gpu(known | changed, identity)


RTX_3090 = Profile(86, 82, 101_376, 24_576)
A100 = Profile(80, 108, 166_912, 40_441)
A100_PARTITION = Profile(80, 14, 166_912, 4_864)
"""A MIG 1g.5gb."""
H100 = Profile(90, 132, 232_448, 81_559)
