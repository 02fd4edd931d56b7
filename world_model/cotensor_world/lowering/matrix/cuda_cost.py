"""The time of a product, or of attention, on a GPU: its busiest block's steps, or its traffic with memory."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING

from cotensor_world.dtypes import Factor
from cotensor_world.lowering.cuda_cost import ATTAINABLE, LAUNCH
from cotensor_world.lowering.kernel import Estimate, instructions
from cotensor_world.lowering.matrix.cuda_tiles import GROUP, LINE, STRIP
from cotensor_world.lowering.matrix.planes import SizedProduct
from cotensor_world.lowering.matrix.stage import AttentionStage
from cotensor_world.peaks import GPU_LANES, matrix_macs
from cotensor_world.region import ordered

if TYPE_CHECKING:
    from cotensor_world.lowering.matrix.cuda_attention import CudaAttention
    from cotensor_world.lowering.matrix.cuda_product import CudaProduct

# Fitted to timings on an H200. They only rank what is then measured.
SUSTAINED, PORTABLE_SHARE, TRAFFIC_ENERGY = 0.98, 0.42, 0.21
"""Shares: of the clock, of the matrix units' rate, and of the cycles of traffic, which takes power from them."""
ISSUE, FINISHING_ISSUE = 0.65, 2.0
"""Of the instructions that `instructions` counts, how many a lane gets through in a cycle."""
CACHE_BYTES_PER_CYCLE, CLUSTER_DRAG = 64.0, 1.03
START, TILE, PIECE, STEP, KEYS_STEP, LOAD_LATENCY, EMPTY_LINE, COPY_LINE = 550, 1400, 135, 100, 450, 1400, 7.5, 4.3
"""Cycles."""
WIDENING = 4
"""Cycles that a thread takes for each element that it widens, however idle the multiprocessor is."""
GATHER, WIDEN, RUNS_A_LINE = 6, 1.4, 200
"""Instructions: for an element that is made, for one that a warp widens, and for a line of runs."""
_SOFTNESS = 6
_MOST_TILES, _MOST_LISTED = 512, 1 << 15


def _blend(parts: dict[str, float]) -> tuple[float, str]:
    return sum(part**_SOFTNESS for part in parts.values()) ** (1 / _SOFTNESS), max(parts, key=lambda name: parts[name])


def _product_step(kernel: CudaProduct, together: int) -> dict[str, float]:
    """One step of each of the blocks that share a multiprocessor."""
    stage, device = kernel.stage, kernel.device
    rows = len(stage.lefts) * (max(kernel.rows, GROUP) if kernel.hopper else kernel.rows)
    cols = len(stage.rights) * kernel.cols
    rate = matrix_macs(device, stage.factor) * (1 if kernel.hopper else PORTABLE_SHARE)
    sides, slabs = kernel.sides, kernel.deep * stage.factor.dtype.bytes // LINE
    each_term = sum(len(side.operands) * side.lines * side.dtype.bytes / side.sharers for side in sides)
    fetched = each_term * kernel.deep / CACHE_BYTES_PER_CYCLE
    made = sum(
        side.lines * kernel.deep * (GATHER + 3 * instructions(ordered(side.operands, lambda value: value.args)))
        for side in sides
        if not (side.planes or side.runs)
    )
    placed = sum(len(side.runs) * side.lines * slabs * RUNS_A_LINE for side in sides)
    widened = 0
    if kernel.hopper:
        read = rows / GROUP * (GROUP + cols)
    else:
        read = 0
        for side, own in zip(sides, (kernel.strips * STRIP, kernel.strip_cols), strict=True):
            lines, widens = kernel.threads // 32 * len(side.operands) * own, side.dtype is not stage.factor.dtype
            read += lines * slabs * (2 if stage.factor is Factor.F32 or (widens and side.turned) else 1)
            widened += widens * lines * kernel.deep
    # The copy engine is slow to fill lines that lie outside a plane, and a warp that copies waits for each line.
    empty = len(stage.lefts) * max(kernel.rows - kernel.sized.rows, 0) * EMPTY_LINE * kernel.hopper
    copying = 0 if kernel.hopper else STEP + COPY_LINE * kernel.stage_bytes / LINE / (kernel.threads / 32)
    widening = WIDENING * widened / kernel.threads
    busy = min(1.0, together * kernel.threads / 256) ** 0.5
    multiplying = rows * cols * kernel.deep / rate / busy + TRAFFIC_ENERGY * (fetched + read / 2)
    return {
        "instructions": together * (multiplying + (made + placed + WIDEN * widened) / GPU_LANES / ISSUE),
        "memory": together * max(fetched + empty, read + kernel.stage_bytes / LINE),
        "latency": max(LOAD_LATENCY / (1 if made else kernel.stages - 1), STEP + copying + widening),
    }


def _product_traffic(kernel: CudaProduct, blocks: int) -> float:
    """An operand that the cache cannot keep is read again for each band, or for each wave within a band."""
    sized = kernel.sized
    height: float = min(kernel.band * kernel.cluster_rows * kernel.rows, sized.rows)
    width = min(max(blocks * kernel.rows * kernel.cols / height, kernel.cols), sized.cols)
    height = max(height, min(blocks * kernel.rows * kernel.cols / width, sized.rows))
    left, right = (len(side.operands) * sized.depth * side.dtype.bytes for side in kernel.sides)

    def missed(held: float) -> float:
        return min(max(3 * held / kernel.device.cache_bytes - 0.6, 0.02), 1)

    again = (sized.rows / height - 1) * sized.cols * right * missed(sized.cols * right + height * left)
    again += (sized.cols / width - 1) * sized.rows * left * missed(height * left + width * right)
    return sized.traffic + sized.batches * again


def product_estimate(kernel: CudaProduct) -> Estimate:
    device, sized = kernel.device, kernel.sized
    tiles, clock = kernel.tiles.at(sized.largest), device.clock_hz * SUSTAINED
    each = math.ceil(tiles / device.multiprocessors)
    together = min(kernel.resident, each)
    step, limit = _blend(_product_step(kernel, together))
    area = min(kernel.rows, max(sized.rows, STRIP)) * kernel.cols
    finish = TILE + area * (4 if kernel.split > 1 else kernel.finishing) / GPU_LANES / FINISHING_ISSUE
    finish += PIECE * area / (GROUP * kernel.piece(kernel.strip_cols))
    sweep = kernel.steps * step * (CLUSTER_DRAG if kernel.cluster > 1 else 1)
    if kernel.overlap:
        cycles = max(sweep, (sweep + finish) / 2, 0.9 * finish) * each + finish
    else:
        cycles = each / together * (sweep + finish + (0 if kernel.hopper else LOAD_LATENCY))
    blocks = min(tiles, device.multiprocessors * together)
    moving = _product_traffic(kernel, blocks) / (ATTAINABLE * device.peak_bandwidth)
    seconds, bound = _blend({limit: cycles / clock, "traffic": moving})
    fixed = LAUNCH + START * (1 + 0.3 * (kernel.cluster > 1)) / clock + 0.03 * moving
    if kernel.split > 1:
        parts = sum(size.at(sized.largest) for size in kernel.scratch.values())
        fixed += LAUNCH + START / clock + 1.5 * parts / device.peak_bandwidth
    return Estimate(fixed + seconds, "launch" if fixed > seconds else "memory" if bound == "traffic" else bound)


@lru_cache(maxsize=256)
def _steps(sized: SizedProduct, rows: int, keys: int) -> tuple[int, ...]:
    """For the tiles of one batch, the last first; or for a sample of very many."""
    assert isinstance(sized.stage, AttentionStage)
    tops = range(0, sized.rows, rows * -(-sized.rows // (rows * _MOST_TILES)))
    spans = (sized.stage.keys(sized.largest, top, min(top + rows, sized.rows) - 1) for top in reversed(tops))
    return tuple(max(-(-span.stop // keys) - span.start // keys, 1) for span in spans)


@lru_cache(maxsize=1024)
def _busiest(steps: tuple[int, ...], batches: int, band: int, blocks: int) -> float:
    """The most steps that any block takes, as a multiple of the mean."""
    if batches * len(steps) > _MOST_LISTED:
        return 1.0
    order = [n + 1 for first in range(0, batches, band) for n in steps for _ in range(min(band, batches - first))]
    shares = (sum(order[b :: 2 * blocks]) + sum(order[2 * blocks - 1 - b :: 2 * blocks]) for b in range(blocks))
    return max(shares) * blocks / sum(order)


def attention_estimate(kernel: CudaAttention) -> Estimate:
    device, sized = kernel.device, kernel.sized
    steps, tiles = _steps(sized, kernel.rows, kernel.keys), kernel.tiles.at(sized.largest)
    together = min(kernel.resident, math.ceil(tiles / device.multiprocessors))
    scores, width = kernel.rows * kernel.keys, kernel.head + kernel.strip_cols
    rate = matrix_macs(device, kernel.stage.factor) * (1 if kernel.hopper else PORTABLE_SHARE)
    multiplying = scores * width / rate
    weighing = (scores * kernel.weighing + kernel.rows * (kernel.strip_cols + 160)) / GPU_LANES / ISSUE
    exposed = 0.7 if kernel.rows * together <= GROUP else 0.15 if kernel.overlap else 0.25 if kernel.hopper else 0.5
    loaded = sum(kernel.operand_bytes[1:])
    # A warp has only its own quarter of a multiprocessor, and with no others nothing hides its copying.
    spread = min(together * kernel.threads / GPU_LANES, 1)
    working = together * (max(multiplying, weighing) + exposed * min(multiplying, weighing)) / spread
    step, limit = _blend(
        {
            "instructions": working + (1 - spread) * COPY_LINE * loaded / LINE / (kernel.threads / 32) + KEYS_STEP,
            "memory": together
            * loaded
            / min(CACHE_BYTES_PER_CYCLE, LINE if kernel.hopper else LINE * STRIP / kernel.rows),
            "latency": LOAD_LATENCY / (kernel.stages - 1),
        }
    )
    each = sum(steps) / len(steps) * step + 3 * TILE + kernel.rows * kernel.strip_cols * kernel.finishing / GPU_LANES
    uneven = _busiest(steps, sized.batches, kernel.band, device.multiprocessors)
    clock = device.clock_hz * SUSTAINED
    held = max(kernel.band, device.multiprocessors * together / len(steps)) * sized.depth * width * 2
    missed = min(max(3 * held / device.cache_bytes - 1, 0), 1) * min(kernel.band / device.multiprocessors, 1)
    moved = sized.traffic + missed * tiles * sum(steps) / len(steps) * loaded
    moving = moved / (ATTAINABLE * device.peak_bandwidth)
    seconds, bound = _blend(
        {limit: tiles / device.multiprocessors / together * each * uneven / clock, "traffic": moving}
    )
    fixed = LAUNCH + START / clock + 0.03 * moving
    return Estimate(fixed + seconds, "launch" if fixed > seconds else "memory" if bound == "traffic" else bound)
