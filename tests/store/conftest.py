from contextlib import ExitStack, closing

import psycopg
import pytest

from cotensor_store.database import Database
from cotensor_store.home import Home
from support.ledgers import fill
from support.services import Postgres, require


@pytest.fixture(scope="session")
def postgres():
    require(Postgres)
    with Postgres(fsync=False) as server:
        yield server


@pytest.fixture
def connect(home):
    """Opens a database, in this test's home unless given another."""
    with ExitStack() as ending:
        yield lambda url=None, root=home: ending.enter_context(closing(Database(Home(root), url)))


@pytest.fixture(scope="session")
def reused(postgres):
    """Emptying a database is quicker than making one."""
    return postgres.database()


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    if request.param == "sqlite":
        return None
    with psycopg.connect(reused := request.getfixturevalue("reused")) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return reused


@pytest.fixture
def empty(connect, url):
    return connect(url)


@pytest.fixture
def database(empty):
    return fill(empty)
