"""What the assurance experiment measures of calls: the guard, simulation alone, and the check of a take's indices."""

import gc
import resource
import time
from functools import partial
from itertools import cycle, islice

import numpy as np

from assurance_ledgers import CALLS, GUARD, SIMULATED
from cotensor.designs import function_in, stored_design
from cotensor_tools.runtime.arrays import HOST, numpy_type
from cotensor_tools.runtime.design import function_of
from cotensor_tools.runtime.flag import Flag
from cotensor_tools.targets import TOOLCHAINS
from cotensor_verifiers.hardware.stimuli import full_range
from cotensor_world.errors import GuardError

_ROUNDS, _ROUND_CALLS = 200, 20


def _latencies(guard, calls, refused):
    wall, cpu, collector, marks = [], [], [], []
    gc.callbacks.append(mark := lambda *_: marks.append(time.thread_time_ns()))
    for arguments in calls:
        marks.clear()
        spent, began, raised = time.thread_time_ns(), time.perf_counter_ns(), False
        try:
            guard(arguments)
        except GuardError:
            raised = True
        wall.append((time.perf_counter_ns() - began) / 1e9)
        cpu.append((time.thread_time_ns() - spent) / 1e9)
        collector.append((sum(marks[1::2]) - sum(marks[::2])) / 1e9)
        assert raised == refused
    gc.callbacks.remove(mark)
    return {"wall": wall, "cpu": cpu, "collector": collector}


def time_guard(ledger, history, instances, count):
    """The admitted function's own guard, with no launch after it."""
    with ledger.open() as campaigns:
        guard = function_in(campaigns, history.campaign, kept=True)._guard
    region = history.contract.tasks[0].region
    most = region.signature.dims["tokens"].max
    beyond, *rest = full_range(np.random.default_rng(0), region, {"tokens": most + 1})
    x = beyond[:most]
    kinds = {
        "a known shape": [x[:tokens] for tokens in instances],
        "a new shape": [x[:tokens] for tokens in range(1, most + 1)],  # in the full run, more than it remembers
        "refused": [beyond, x.astype(np.int16), x[..., None], x[:, 1:]],
    }
    for name, firsts in kinds.items():
        calls = [[first, *rest] for first in firsts]
        if name == "a known shape":
            _latencies(guard, calls, False)
        samples = _latencies(guard, islice(cycle(calls), count), name == "refused")
        ledger.note(history, GUARD + name, "each call's time, its CPU time, and the garbage collector's part", samples)


def _children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _reference(x, w, bias):
    sums = (x.astype(float) @ w.T.astype(float)).astype(np.int64) + bias
    return np.clip((sums * 29 + 32768) >> 16, 0, 127)


def simulate(ledger, history, instances, seconds):
    """Whole rounds of the instances, on new inputs, until `seconds` are spent. Writing the program is not charged."""
    with ledger.open() as campaigns:
        kernel = function_in(campaigns, history.campaign, kept=True)
    region, generator = history.contract.tasks[0].region, np.random.default_rng(0)
    kernel(*full_range(generator, region, {"tokens": 1}))  # it loads the simulator
    samples = {"tokens": [], "cpu": []}
    while not samples["cpu"] or sum(samples["cpu"]) < seconds:
        for tokens in instances:
            arguments, before = full_range(generator, region, {"tokens": tokens}), _children_seconds()
            output, began = kernel(*arguments), time.process_time()
            assert np.array_equal(output, _reference(*arguments))
            samples["cpu"].append(time.process_time() - began + _children_seconds() - before)
            samples["tokens"].append(tokens)
    ledger.note(history, SIMULATED, "the simulator's process, and a comparison with NumPy", samples)


def time_takes(ledger, checked, unchecked):
    """The binaries that two verdicts name, in turns, on valid indices."""
    verdicts = {"checked": checked, "unchecked": unchecked}
    assert checked.judgements[0].candidate == unchecked.judgements[0].candidate, "the schedules differ"
    task, generator = checked.contract.tasks[0], np.random.default_rng(0)
    arguments = [
        generator.integers(0, 1000 if tensor.name == "ids" else 100, tensor.extents(task.shape)).astype(
            numpy_type(tensor.dtype)
        )
        for tensor in task.region.signature.inputs
    ]
    calls = {}
    with ledger.open() as campaigns:
        for name, history in verdicts.items():
            design = stored_design(campaigns, history, history.judgements[0])
            kernel = function_of(design, TOOLCHAINS["cpu"].driver(campaigns.home.builds), None)
            kernel.calibration, calls[name] = "off", partial(kernel, *arguments)
    assert np.array_equal(calls["checked"](), calls["unchecked"]())
    word = np.zeros(16, np.int32)
    address, takes = word.ctypes.data, task.region.takes

    def flagged():
        (flag := Flag(address, HOST, takes, task.shape)).clear(0)
        flag.check(0)

    calls["flag"], samples = flagged, {}
    for name, call in list(calls.items()) * _ROUNDS:
        began = time.thread_time()
        for _ in range(_ROUND_CALLS):
            call()
        samples.setdefault(name, []).append((time.thread_time() - began) / _ROUND_CALLS)
    ledger.note(checked, CALLS, f"the thread's clock, over rounds of {_ROUND_CALLS} calls", samples)
