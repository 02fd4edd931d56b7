"""Profiles. `ncu.csv` is some columns of what ncu 2025.3.1 printed on an H200, with the two kernels renamed."""

import fcntl
import os
import shutil
import time
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path

import pytest

from cotensor.doctor import examine
from cotensor_store.home import Home
from cotensor_store.locks import FileLocks
from cotensor_tools.hardware.driver import Counters
from cotensor_tools.profiling import nsight
from cotensor_tools.profiling.ncu_report import ReportError, read_report
from cotensor_tools.profiling.roofline import TimedKernel, cpu_roofline, gpu_roofline
from cotensor_tools.targets import TOOLCHAINS
from cotensor_tools.worker import Request
from cotensor_world.quantities import Evidence, Quantity
from cotensor_world.records import Built, Context, Failed, KernelResources, Measured, Profiled, Tool, Variant
from support.executors import EXECUTORS
from support.hardware import SMALL, layer
from support.regions import campaign, plans, read

REPORT = Path(__file__).with_name("ncu.csv")
CPU, GPU, NO_GPU = EXECUTORS["cpu"], EXECUTORS["gpu"], EXECUTORS["emulated"]
H200 = NO_GPU.device.model_copy(update={"multiprocessors": 132})
RESOURCES = KernelResources(registers=64, spill_bytes=16)
BUILT = Built(source="", binary="", resources=RESOURCES)
COPY = campaign({"x": "f32[8192, 4096]"}, "y = x * 2")
COSTLY = campaign({"x": "f32[256, 1024]"}, "y = sin(cos(sin(cos(tanh(erf(sin(x)))))))")
TINY = campaign({"x": "f32[4, 64]"}, "y = x * 2")
SUM = campaign({"x": "f32[16, 1048576]"}, "y = sum(x, axis=1)")
TWO_LAUNCHES = {"fusion": "full", "threads": 256, "rows": 1, "vector": 4, "cluster": 1, "split": 64}


def request_for(text, executor, pins=None):
    contract = read(text, target=executor.target)
    ((variant, plan),), (task,) = plans(contract, executor, pins=[pins or {}]), contract.tasks
    context = Context(region=task.source.id, shape=task.shape, device=executor.device, versions={}, measured=())
    return Request(source=task.source, variant=variant, context=context), plan


def seconds(value):
    return Quantity(value=value, unit="s", evidence=Evidence.MEASURED)


def timed(text, latency, executor=NO_GPU, pins=None):
    return TimedKernel(request_for(text, executor, pins)[1], {}, seconds(latency), RESOURCES)


def values(profile):
    return {name: counter.value for name, counter in profile.counters.items()}


def bench_for(target, folder):
    return closing(TOOLCHAINS[target].bench(None, partial(FileLocks(folder).hold, "lock"), folder))


def profile_for_real(bench, text, executor, pins=None):
    request, _ = request_for(text, executor, pins)
    (report,) = bench.compile([request])
    binary = report.blobs[1]
    measured = bench.measure([(request, binary)], bool)[0].outcome
    assert isinstance(measured, Measured), measured
    observation = bench.profile(request, binary, report.observation.outcome, measured, bool)
    assert (observation.tool, observation.subject) == (Tool.PROFILE, request.variant.id)
    profile = observation.outcome
    assert isinstance(profile, Profiled), profile
    print(f"\n{request.variant.config} takes {measured.metrics['latency']}; profiled in {observation.seconds:.1f} s")
    print(f"limited by {profile.limited_by}. {profile.method}")
    print(*(f"  {name} = {counter} ({counter.evidence})" for name, counter in profile.counters.items()), sep="\n")
    assert len(profile.counters) <= 12
    return profile


def test_a_processor_s_roofline_is_against_its_measured_bandwidth(tmp_path):
    with bench_for("cpu", tmp_path) as bench:
        profile = profile_for_real(bench, campaign({"x": "f32[1024, 1024]"}, "y = x * 2"), CPU, {"vector": 16})
    peak, counters = profile.counters["peak_bandwidth"], values(profile)
    assert (peak.unit, peak.evidence) == ("B/s", Evidence.MEASURED) and peak.value >= counters["useful_bandwidth"]
    assert counters["useful_bandwidth_share_of_peak"] == pytest.approx(counters["useful_bandwidth"] / peak.value)
    assert 0 < counters["arithmetic_intensity"] < 1 and profile.limited_by in ("memory", "instructions")


@pytest.mark.parametrize(
    ("text", "latency", "limit"), [(COPY, 0.03, "memory"), (COPY, 0.3, "instructions"), (TINY, 3.9e-7, "launch")]
)
def test_one_thread_is_judged_by_its_core_s_share_of_the_bandwidth(text, latency, limit):
    bandwidth = Quantity(value=80e9, unit="B/s", evidence=Evidence.MEASURED)
    device = CPU.device.model_copy(update={"cores": 8})
    assert cpu_roofline(timed(text, latency, CPU, {"threads": 1}), device, bandwidth).limited_by == limit


@pytest.mark.parametrize(
    ("text", "latency", "limit"),
    [(COPY, 70e-6, "memory"), (COPY, 700e-6, "latency"), (COSTLY, 4.2e-6, "instructions"), (TINY, 2e-6, "launch")],
)
def test_a_gpu_s_roofline_names_the_limit_from_the_time(text, latency, limit):
    profile = gpu_roofline(timed(text, latency, pins={"threads": 256}), H200, "")
    assert profile.limited_by == limit
    assert values(profile)["theoretical_occupancy"] == 0.5  # 64 registers a thread


@pytest.mark.parametrize(
    ("counters", "limit"),
    [
        (Counters(16845, 16384, 191, 0, 0, 14575, 15360, 16384), "array"),
        (Counters(2619, 1126, 1336, 0, 0, 2409, 10400, 288), "loads"),
        (Counters(8737, 4096, 119, 4196, 0, 291, 4736, 65536), "stores"),
        (Counters(2500, 256, 119, 0, 0, 340, 1600, 16384), "stores"),
        (Counters(166, 2, 36, 0, 0, 42, 272, 16), "latency"),
    ],
)
def test_an_accelerator_s_limit_comes_from_its_counters_and_not_the_model(counters, limit, tmp_path):
    contract = layer({"a": "i8[8, 8]", "b": "i8[8, 8]"}, "y = a @ b")
    source = contract.tasks[0].source
    variant = Variant(region=source.id, target="accelerator", config=SMALL, envelope={}, tuned_for={})
    context = Context(region=source.id, shape={}, device=contract.technology, versions={}, measured=())
    counted = counters._asdict() | {"utilisation": 0.1}
    metrics = {name: Quantity(value=value, unit="", evidence=Evidence.SIMULATED) for name, value in counted.items()}
    measured = Measured(metrics=metrics, samples={}, method="", limited_by="the model's guess")
    with closing(TOOLCHAINS["accelerator"].bench(contract, nullcontext, tmp_path)) as bench:
        request = Request(source=source, variant=variant, context=context)
        profile = bench.profile(request, b"", BUILT, measured, bool).outcome
    assert profile.limited_by == limit
    assert sum(share for name, share in values(profile).items() if name.startswith("array_")) == pytest.approx(1)
    assert {(counter.unit, counter.evidence) for counter in profile.counters.values()} == {("", Evidence.SIMULATED)}


def parsed(report, latency=50e-6):
    return read_report(report, timed(SUM, latency, pins=TWO_LAUNCHES), H200)


def test_launches_are_weighed_by_their_durations():
    counters = values(parsed(REPORT.read_text()))
    assert counters["dram_share_of_peak"] == pytest.approx((0.4758 * 46880 + 0.0835 * 2656) / (46880 + 2656))
    assert (counters["theoretical_occupancy"], counters["waves_of_blocks"], counters["spill_bytes"]) == (1, 62.06, 16)
    assert 0.9 < counters["warp_time_waiting_for_global_memory"] < 0.95
    assert "l2_hit_rate" not in counters


@pytest.mark.parametrize(
    ("old", "new", "latency", "limit"),
    [
        ("", "", 50e-6, "latency"),
        ("", "", 16e-6, "memory"),
        ('"47.58"', '"88.00"', 50e-6, "memory"),
        ('"25.78"', '"88.00"', 50e-6, "instructions"),
    ],
)
def test_the_counters_name_the_limit(old, new, latency, limit):
    assert parsed(REPORT.read_text().replace(old, new), latency).limited_by == limit


def test_gaps_and_other_kernels_in_a_report_are_passed_over():
    report = REPORT.read_text()
    report += report.splitlines()[-1].replace("stage0_phase1", "cupy_fill")
    counters = values(parsed(report.replace('"68.72"', '"n/a"').replace('"100"', '"n/a"')))
    assert counters["achieved_occupancy"] == pytest.approx(0.7022) and "theoretical_occupancy" not in counters


@pytest.mark.parametrize(("old", "new"), [("stage0_phase1", "other"), ("sm__throughput", "other"), ('"', "")])
def test_a_report_without_every_launch_or_its_throughput_is_refused(old, new):
    with pytest.raises(ReportError):
        parsed(REPORT.read_text().replace(old, new))


@pytest.fixture
def fake_ncu(tmp_path, monkeypatch):
    """Puts a script on PATH, and gives the file that lists its runs. In it, `$@` is the command to be profiled."""

    def install(body):
        (folder := tmp_path / "bin").mkdir()
        (folder / "ncu").write_text(
            f'#!/bin/sh\necho "$*" >> "{tmp_path}/runs"\n'
            'while [ "${1#--}" != "$1" ]; do\n'
            "  case $1 in --log-file) log=$2; shift 2;; --csv|--version) shift;; *) shift 2;; esac\n"
            f"done\n{body}\n"
        )
        (folder / "ncu").chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
        return tmp_path / "runs"

    return install


@pytest.fixture
def profile(tmp_path):
    """Profiles a CUDA variant that is said to have been timed."""
    request, _ = request_for(SUM, NO_GPU, TWO_LAUNCHES)
    measured = Measured(metrics={"latency": seconds(50e-6)}, samples={}, method="")
    with bench_for("cuda", tmp_path) as bench:
        yield lambda give_up=bool: bench.profile(request, b"", BUILT, measured, give_up).outcome


def test_ncu_gets_the_device_and_no_credentials_and_leaves_the_clocks_alone(fake_ncu, profile, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    runs = fake_ncu(f'env > "{tmp_path}/env"; until [ -e "{tmp_path}/go" ]; do sleep 0.05; done; cp "{REPORT}" "$log"')

    def find_the_device_held():
        with (tmp_path / "lock").open("a") as lock, pytest.raises(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        (tmp_path / "go").touch()
        return False

    assert profile(find_the_device_held).method.startswith("Nsight Compute over 2 kernels")
    assert "--clock-control none --kernel-name regex:^(stage0_phase0|stage0_phase1)$" in runs.read_text()
    assert "secret" not in (tmp_path / "env").read_text()


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ('echo "==ERROR== ERR_NVGPUCTRPERM - The user does not have permission" > "$log"; exit 1', "ERR_NVGPUCTRPERM"),
        ('echo "==ERROR== LibraryNotLoaded"; exit 9', "LibraryNotLoaded"),
        ('echo "==WARNING== No kernels were profiled." > "$log"', "no report"),
        (f'head -n 6 "{REPORT}" > "$log"', "1 of the launches"),
    ],
)
def test_a_failing_ncu_gives_the_roofline_and_is_not_tried_again(fake_ncu, profile, body, why):
    runs = fake_ncu(body)
    first, second = profile(), profile()
    assert first == second and first.method.startswith("Roofline") and why in first.method
    assert len(runs.read_text().splitlines()) == 1


def test_a_hanging_ncu_is_killed_with_its_children(fake_ncu, profile, tmp_path, monkeypatch):
    os.mkfifo(pipe := tmp_path / "pipe")
    fake_ncu(f'sleep 60 > "{pipe}" & wait')
    monkeypatch.setattr(nsight, "TIMEOUT_SECONDS", 0.5)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as held_open:
        started = time.monotonic()
        assert "did not finish in 0.5 s" in profile().method
        os.set_blocking(held_open.fileno(), True)
        assert held_open.read() == b"" and time.monotonic() < started + 30


def test_giving_up_is_not_held_against_ncu(fake_ncu, profile, tmp_path):
    fake_ncu(f'[ -e "{tmp_path}/go" ] || sleep 60; cp "{REPORT}" "$log"')
    outcome = profile(lambda: True)
    assert isinstance(outcome, Failed) and outcome.transient
    (tmp_path / "go").touch()
    assert profile().method.startswith("Nsight Compute")


def test_without_ncu_the_profile_and_the_doctor_say_so(profile, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "ncu is not installed" in profile().method
    (check,) = examine(Home.default(), only=["Nsight Compute"])
    assert not check.present and "counters" in check.adds


@pytest.mark.parametrize(("answer", "present"), [("Nsight Compute\nVersion 2025.3.1.0 (build 1)", True), ("17", False)])
def test_the_doctor_tells_nsight_compute_from_another_ncu(fake_ncu, answer, present):
    fake_ncu(f"echo '{answer}'")
    (check,) = examine(Home.default(), only=["Nsight Compute"])
    assert check.present == present == (check.detail == "ncu 2025.3.1.0")


def test_the_watched_process_launches_the_variant_once(fake_ncu, tmp_path):
    fake_ncu(f'"$@" >> "$log" && cat "{REPORT}" >> "$log"')
    text = campaign({"x": "f32[N, 64]", "a": "f32"}, "y = x * a", dims={"N": {"min": 1, "max": 8}}, shapes=[{"N": 4}])
    request, plan = request_for(text, CPU)
    source = CPU.toolchain.print(plan).rstrip().removesuffix("}") + '__builtin_puts("launched");}'
    binary = CPU.toolchain.compile(source, CPU.device).content
    executable = CPU.toolchain.executable(request.source, request.variant, CPU.device, binary)
    report = nsight.collect(nsight.find(), CPU.toolchain.rig, executable, request.context.shape, 60, bool)
    assert report == "launched\n" + REPORT.read_text()


@pytest.mark.gpu
def test_nsight_compute_explains_real_kernels(tmp_path, capsys):
    if not shutil.which("ncu"):
        pytest.skip("ncu is not installed")
    large = campaign({"x": "f32[40000, 4096]"}, "y = x * 2")  # enough for the runner to give up its memory
    with bench_for("cuda", tmp_path) as bench, capsys.disabled():
        profiles = [profile_for_real(bench, large, GPU), profile_for_real(bench, SUM, GPU, TWO_LAUNCHES)]
    copy, split = profiles
    assert copy.method.startswith("Nsight Compute over 1 kernel,") and "over 2 kernels" in split.method
    assert copy.limited_by == "memory" and values(copy)["dram_share_of_peak"] > 0.6
    for counters in map(values, profiles):
        assert len(counters) == 12 and 0 < counters["achieved_occupancy"] < counters["theoretical_occupancy"] + 0.05


@pytest.mark.gpu
def test_the_roofline_explains_real_kernels_with_ncu_off_the_path(tmp_path, monkeypatch, capsys):
    folders = [folder for folder in os.get_exec_path() if not shutil.which("ncu", path=folder)]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
    with bench_for("cuda", tmp_path) as bench, capsys.disabled():
        copy, tiny = (profile_for_real(bench, text, GPU) for text in (COPY, TINY))
        split = profile_for_real(bench, SUM, GPU, TWO_LAUNCHES)
    assert "ncu is not installed" in copy.method
    assert (copy.limited_by, tiny.limited_by, values(split)["launches"]) == ("memory", "launch", 2)
    assert 0.6 < values(copy)["useful_bandwidth_share_of_peak"] < 1 and values(copy)["registers_per_thread"] > 0
