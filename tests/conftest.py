import os
from contextlib import closing

import pytest

from cotensor_tools.targets import TOOLCHAINS
from cotensor_world.errors import UnavailableError
from support import builds, cli, warm
from support.executors import EXECUTORS

# The slowest tests start first, so that neither worker is left alone with one at the end.
FIRST = (
    "test_the_demo_admits",
    "test_a_real_llama_server",
    "tests/accelerator/",
    "tests/service/",
    "tests/pages/",
    "tests/platform/",
)


def pytest_configure():
    # As the command line does. Idle BLAS threads would spin in every child process.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.hookimpl(tryfirst=True)  # xdist reads the groups in this hook
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: next((rank for rank, part in enumerate(FIRST) if part in item.nodeid), len(FIRST)))
    for item in items:
        if item.path.parent.name in ("pages", "service", "store"):  # a file's tests share servers and campaigns
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}-{item.path.stem}"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            TOOLCHAINS["cuda"].require_hardware()
        except UnavailableError as error:
            pytest.skip(error.cause)


@pytest.fixture(scope="session", autouse=True)
def hidden_torch(tmp_path_factory):
    """Child processes take NumPy or CuPy as their baseline, which saves each campaign seconds of importing."""
    ((folder := tmp_path_factory.mktemp("hidden")) / "sitecustomize.py").write_text(cli.WITHOUT_TORCH)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        yield folder


@pytest.fixture(scope="session", autouse=True)
def warm_parents(hidden_torch):
    with closing(warm.Parents()) as cli.PARENTS:
        yield


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test touches the user's own ledger, or asks the user's own model."""
    services = ("COTENSOR_DATABASE_URL", "COTENSOR_BROKER_URL", "COTENSOR_SERVER", "COTENSOR_TOKEN")
    for name in (*services, "COTENSOR_LLM_MODEL", "COTENSOR_LLM_TIMEOUT", "OPENAI_BASE_URL", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("COTENSOR_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def with_torch(hidden_torch, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.environ["PYTHONPATH"].removeprefix(str(hidden_torch)).lstrip(os.pathsep))


@pytest.fixture
def precompiled_verilator(monkeypatch):
    """Parsing Verilator's header is over a third of a small simulator's build."""
    if not os.environ.get("CXX") and (command := builds.verilator_compiler()):
        monkeypatch.setenv("CXX", command)


@pytest.fixture(params=["cpu", "emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def executor(request):
    return EXECUTORS[request.param]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def target(request):
    return request.param


def pytest_generate_tests(metafunc):
    """COTENSOR_TEST_SEEDS=100:600 runs the property tests on other seeds."""
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(*map(int, os.environ.get("COTENSOR_TEST_SEEDS", "0:10").split(":"))))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"in CI only a missing GPU may skip a test: {report.longrepr}"
    return report
