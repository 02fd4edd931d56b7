import pytest

from cotensor.service import limits
from support.browser import chromium
from support.server import serving


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "BURST", 10**9)
        with serving(tmp_path_factory.mktemp("pages")) as server:
            yield server


@pytest.fixture(scope="module")
def database(server):
    return server.service.campaigns.database


@pytest.fixture(scope="module")
def token(server):
    return server.token("grace", "owner", "reviewer")
