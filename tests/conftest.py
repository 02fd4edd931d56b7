import os

import pytest

from cotensor_tools.targets import TOOLCHAINS
from cotensor_world.errors import UnavailableError
from support.executors import EXECUTORS


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            TOOLCHAINS["cuda"].require_hardware()
        except UnavailableError as error:
            pytest.skip(error.cause)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test touches the user's own ledger, or asks the user's own model."""
    services = ("COTENSOR_DATABASE_URL", "COTENSOR_BROKER_URL", "COTENSOR_SERVER", "COTENSOR_TOKEN")
    for name in (*services, "COTENSOR_LLM_MODEL", "COTENSOR_LLM_TIMEOUT", "OPENAI_BASE_URL", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("COTENSOR_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def without_torch(tmp_path, monkeypatch):
    """Child processes take NumPy as their baseline, which saves each campaign seconds of importing."""
    (folder := tmp_path / "hidden").mkdir()
    (folder / "sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None\n")
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


@pytest.fixture(params=["cpu", "emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def executor(request):
    return EXECUTORS[request.param]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def target(request):
    return request.param


def pytest_generate_tests(metafunc):
    """COTENSOR_TEST_SEEDS=100:600 runs the property tests on other seeds."""
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(*map(int, os.environ.get("COTENSOR_TEST_SEEDS", "0:30").split(":"))))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"in CI only a missing GPU may skip a test: {report.longrepr}"
    return report
