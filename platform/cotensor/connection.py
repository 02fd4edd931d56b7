"""Where a command's operations are done: on a server, or on this machine's ledger."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from cotensor.service.api import Api
from cotensor_world.errors import CotensorError


@contextmanager
def connect(server: str | None) -> Iterator[Api]:
    """Without a server nothing conducts, so a campaign that is created here waits for one."""
    if server is not None:
        from cotensor.client import Client

        with Client(server, os.environ.get("COTENSOR_TOKEN")) as client:
            try:
                yield client
            except CotensorError as error:
                if error.code == "unauthenticated":
                    error.remedy = "Set COTENSOR_TOKEN to one that was made on the server with cotensor token create"
                raise
    else:
        from cotensor.campaigns import Campaigns
        from cotensor.service.service import Service

        with Campaigns() as campaigns:
            yield Service(campaigns).local()
