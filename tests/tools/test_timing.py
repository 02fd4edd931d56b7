"""Measuring, and surviving the code that is measured."""

import os
import time
from contextlib import closing
from dataclasses import replace
from functools import partial

import pytest

from cotensor_tools import worker
from cotensor_tools.kernels import KernelBench
from cotensor_tools.runner.client import TIMEOUT_SECONDS, Runner
from cotensor_tools.targets import TOOLCHAINS
from cotensor_tools.timing.cpu import CpuRig
from cotensor_tools.timing.rig import THOROUGH
from cotensor_world.records import Context, Failed, Measured
from support.executors import Compiled
from support.regions import campaign, plans, read


class Bench:
    def __init__(self, target, text=None):
        executor = Compiled(target)
        contract = read(text or campaign({"x": "f32[1024, 1024]"}, "y = x * 2"), target=target)
        ((variant, self.plan),) = plans(contract, executor, pins=[{}])
        self.toolchain, self.device, (task,) = executor.toolchain, executor.device, contract.tasks
        context = Context(region=task.source.id, shape={}, device=self.device, versions={}, measured=contract.measured)
        self.request = worker.Request(source=task.source, variant=variant, context=context)
        self.runner = Runner(self.toolchain.rig)

    def close(self):
        self.runner.close()

    def measure(self, ending="", timeout=TIMEOUT_SECONDS):
        self.runner._timeout = timeout
        source = self.toolchain.print(self.plan).rstrip().removesuffix("}") + ending + "}"
        job = self.request, self.toolchain.compile(source, self.device).content
        return KernelBench(self.toolchain, self.runner).measure([job], bool)[0].outcome


def test_a_fault_or_a_hang_costs_one_candidate(target):
    # On a GPU the loop ends by itself, a little after the timeout.
    hang = {
        "cpu": 'for (;;) __asm__ volatile("");',
        "cuda": "for (long long t = clock64(); clock64() - t < 40000000;) {}",
    }
    with closing(Bench(target, campaign({"x": "f32[32, 1024]"}, "y = x * 2"))) as bench:
        outcomes = [bench.measure("*(volatile int *)8 = 1;"), bench.measure()]
        # Only the hang gets a short limit: on a busy machine a sound kernel can wait a time slice at every call.
        outcomes += [bench.measure(hang[target], timeout=3), bench.measure()]
    assert [type(outcome) for outcome in outcomes] == [Failed, Measured, Failed, Measured], outcomes
    assert (outcomes[0].transient, outcomes[2].transient) == (False, True)
    assert len(outcomes[3].samples["latency"]) >= 3


def test_a_long_round_is_cut_short_and_the_next_takes_other_inputs():
    seen = []

    def call(number):
        seen.append(number)
        time.sleep(0.06)

    sample = CpuRig().sampler([partial(call, number) for number in range(3)])
    assert all(sample() >= 0.06 for _ in range(4))
    assert seen == [0, 1, 2, 0, 1]


def test_the_runner_is_given_no_credentials(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    monkeypatch.setenv("COTENSOR_DATABASE_URL", "secret")
    with closing(Runner(TOOLCHAINS["cpu"].rig)) as runner:
        runner.describe()
        with open(f"/proc/{runner._child[0].pid}/environ", "rb") as file:
            environment = file.read()
    assert (
        b"PATH=" in environment
        and b"secret" not in environment
        and os.environ["COTENSOR_HOME"].encode() not in environment
    )


def test_a_kernel_too_fast_to_be_true_earns_no_score():
    with closing(Bench("cpu", campaign({"x": "f32[4096, 4096]"}, "y = x * 2"))) as bench:
        bench.toolchain = replace(bench.toolchain, print=lambda plan: "void stage0(void) {}")
        assert "below the device's physical limit" in bench.measure().reason


@pytest.mark.gpu
def test_a_candidate_timed_first_on_an_idle_gpu_and_again_last_agrees():
    with closing(Bench("cuda", campaign({"x": "f32[8192, 4096]"}, "y = x * 2"))) as bench:
        executable = bench.toolchain.build(bench.plan, bench.device).executable
        bench.runner.describe()
        time.sleep(2)
        first, *_, again = (bench.runner.measure(executable, {}, THOROUGH).metrics["latency"] for _ in range(12))
    assert abs(first.value - again.value) <= first.uncertainty + again.uncertainty


@pytest.mark.gpu
def test_energy_is_a_plausible_power_times_the_time():
    text = campaign({"x": "f32[8192, 4096]"}, "y = x * 2", objectives=["latency", "energy"])
    with closing(Bench("cuda", text)) as bench:
        measured = bench.measure()
    assert 20 < measured.metrics["energy"].value / measured.metrics["latency"].value < 1500
    assert len(measured.samples["energy"]) >= 5
