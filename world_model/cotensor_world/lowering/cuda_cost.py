"""The time of a scheduled stage on a GPU, from three resources: memory, latency and instruction issue."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from cotensor_world.lowering.kernel import Estimate, slowest
from cotensor_world.lowering.lanes import SECTOR_BYTES
from cotensor_world.lowering.rows import Keep, operations
from cotensor_world.lowering.scalars import COL

if TYPE_CHECKING:
    from cotensor_world.lowering.cuda import CudaKernel

# Fitted to timings of about a thousand schedules on an H200. They only rank what is then measured.
LAUNCH = 1.9e-06
MEMORY_LATENCY = 4e-07
CACHE_LATENCY = 3.5e-07
BARRIER = 7.2e-08
CLUSTER_BARRIER = 1.7e-06
BLOCK_START = 1.5e-08
CYCLES_PER_INSTRUCTION = 2.0
ISSUE_WIDTH = 130.0
ATTAINABLE = 0.92
BYTES_PER_CYCLE = 24.0
CACHED_REREAD = 0.11
WIDE_VECTOR = 0.08
LONE_BLOCK = 0.1
PREFETCHED = 0.3
UNPACKED = 0.5
SPILL = 2.7
SCATTERED = 0.5
SHARED_ACCESS = 6.0


def estimate(kernel: CudaKernel) -> Estimate:
    device, passes = kernel.device, kernel.body.passes
    # The compiler keeps some of a held row as floats, and spills if there is no room.
    unpacked = UNPACKED * kernel.batch * kernel.vector if kernel.keep is Keep.REGISTERS and len(passes) > 1 else 0
    wanted = kernel.registers + unpacked
    registers = min(wanted, kernel.available_registers)
    fitting = min(
        device.threads_per_multiprocessor // kernel.threads,
        max(int(kernel.REGISTER_FILE / (kernel.threads * registers)), 1),
        max(device.shared_per_multiprocessor // (sum(kernel.shared.values()) + 1024), 1),
        kernel.resident if kernel.stage.tallies else 32,
    )
    blocks = kernel.blocks
    active = min(blocks, fitting * device.multiprocessors)
    busy = blocks / math.ceil(blocks / device.multiprocessors)
    row_bytes = kernel.sized.cols * kernel.row_lanes * kernel.sized.main_bytes
    cached = kernel.split == 1 and active * kernel.teams * row_bytes / kernel.cluster < device.cache_bytes / 3

    instructions = _instructions(kernel) * (1 + SPILL * (wanted / registers - 1))
    wait = _waiting(kernel, cached) + instructions * CYCLES_PER_INSTRUCTION / device.clock_hz
    gathering = -(-kernel.split // kernel.members) * CACHE_LATENCY / 2 * (kernel.split > 1)
    # Memory idles at a block's barriers unless another block is there to use it.
    moved = _bytes_moved(kernel, cached) * (1 + LONE_BLOCK * (blocks > active and kernel.stage.reduces) / fitting)
    times = {
        "memory": moved / min(ATTAINABLE * device.peak_bandwidth, busy * device.clock_hz * BYTES_PER_CYCLE),
        "latency": math.ceil(blocks / active) * wait + gathering,
        "instructions": blocks / busy * (kernel.threads * instructions / (ISSUE_WIDTH * device.clock_hz) + BLOCK_START),
    }
    return slowest(times, LAUNCH * len(kernel.phases))


def _bytes_moved(kernel: CudaKernel, cached: bool) -> float:
    sized = kernel.sized
    vector_bytes = sized.main_bytes * kernel.vector
    run = vector_bytes * (kernel.teams if kernel.stage.across else kernel.members)
    moved = sized.traffic * (1 + 8 / run)
    if kernel.keep is Keep.REREAD:
        moved += kernel.reread_bytes * (CACHED_REREAD if cached else 1)
    # A scattered element costs a whole sector, unless threads on the other axis use the rest of it.
    sharing = kernel.members if kernel.stage.across else kernel.teams
    for access in sized.scattered:
        wasted = max(SECTOR_BYTES / sharing - access.buffer.dtype.bytes, 0)
        moved += SCATTERED * wasted * sized.rows * sized.cols
    if kernel.split > 1:
        moved += 2 * kernel.split * sized.rows * sum(reduction.state_bytes for reduction in kernel.body.reductions)
    # A vector of over 16 bytes takes several strided accesses.
    return moved * (1 + WIDE_VECTOR * max(vector_bytes / 16 - 1, 0))


def _waiting(kernel: CudaKernel, cached: bool) -> float:
    """For loads and at barriers, by one block."""
    first = (
        MEMORY_LATENCY * (1 if kernel.keep is Keep.SHARED else kernel.steps) * (PREFETCHED if kernel.prefetch else 1)
    )
    later = (CACHE_LATENCY if cached else MEMORY_LATENCY) * kernel.steps if kernel.keep is Keep.REREAD else 0
    exchange = CLUSTER_BARRIER if kernel.cluster > 1 else BARRIER * (1 + (kernel.warps_in_team > 1))
    index = MEMORY_LATENCY * bool(kernel.stage.checks)  # it must arrive before what it points to is asked for
    return index + first + later * (len(kernel.body.passes) - 1) + exchange * kernel.body.levels


def _instructions(kernel: CudaKernel) -> float:
    """By one thread."""
    passes = kernel.body.passes
    plans = (kernel.pieces(access) for access in kernel.stage.accesses if COL in access.offset.symbols)
    moves = sum(plan.count if plan else 2 * kernel.vector for plan in plans)
    reloads = 0 if kernel.keep is Keep.REGISTERS else SHARED_ACCESS * sum(len(sweep.loads) for sweep in passes)
    vector = sum(map(operations, passes)) * kernel.vector + 3 * moves + reloads
    shuffles = 4 * math.log2(2 * kernel.members) * len(kernel.body.reductions) * kernel.row_lanes
    return kernel.steps * (kernel.batch * vector + 6 * len(passes)) + shuffles + 20
