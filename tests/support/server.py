"""The real server, in a thread of the test's own process."""

import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cotensor.campaigns import Campaigns
from cotensor.http.app import App
from cotensor.http.server import Server, listen, url_of
from cotensor.service.service import Service
from cotensor_store.home import Home


@dataclass(frozen=True)
class Served:
    url: str
    service: Service
    app: App

    def token(self, user, *roles):
        """The secret of a new token. Each has its own allowance of requests."""
        return self.service.tokens.create(user, roles)[1]


@contextmanager
def serving(home):
    """`home` is a `Home` or its folder."""
    home = home if isinstance(home, Home) else Home(Path(home))
    with listen("127.0.0.1", 0) as listener, Campaigns(home) as campaigns:
        service, url, listening = Service(campaigns), url_of(listener), threading.Event()
        server = Server(service, listening.set)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        with service.conducting():
            thread.start()
            try:
                assert listening.wait(30), "the server did not start"
                yield Served(url, service, server.app)
            finally:
                server.should_exit = True
                thread.join()
