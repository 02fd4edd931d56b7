"""Power, from NVML's energy counter. The counter ticks about every 100 ms, so only whole ticks are used."""

import threading
import time
from collections.abc import Callable
from itertools import pairwise

from cotensor_world.errors import UnavailableError


def watts_while(bus: str, run: Callable[[], float]) -> tuple[list[float], float]:
    """The board's power in each whole tick during `run`, and what `run` returned."""
    remedy = "Install the cuda extra and use a GPU with an energy counter, or remove energy from the campaign"
    try:
        import pynvml

        pynvml.nvmlInit()
        board = pynvml.nvmlDeviceGetHandleByPciBusId(bus)
        last = pynvml.nvmlDeviceGetTotalEnergyConsumption(board)
    except Exception as error:  # a missing module, or one of NVML's many error classes
        raise UnavailableError(f"NVML's energy counter cannot be read ({error})", remedy) from None
    ticks: list[tuple[float, int]] = []
    done = threading.Event()

    def watch(last: int) -> None:
        while not done.wait(0.001):
            if (millijoules := pynvml.nvmlDeviceGetTotalEnergyConsumption(board)) != last:
                ticks.append((time.perf_counter(), last := millijoules))

    watcher = threading.Thread(target=watch, args=(last,))
    watcher.start()
    try:
        result = run()
    finally:
        done.set()
        watcher.join()
    # The first tick covers time before the run, and power is still rising in the second.
    watts = [(after - before) / 1e3 / (end - start) for (start, before), (end, after) in pairwise(ticks[2:])]
    if not watts:
        raise UnavailableError("NVML's energy counter did not advance", remedy)
    return watts, result
