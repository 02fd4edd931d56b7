"""Listens, and stops cleanly."""

import errno
import ipaddress
import json
import logging
import socket
import threading
from collections.abc import Callable
from types import FrameType

import uvicorn
from anyio import to_thread

from cotensor import logs
from cotensor.browser.routes import warm_up
from cotensor.campaigns import Campaigns
from cotensor.http import tokens
from cotensor.http.app import App
from cotensor.service.access import AccessRole
from cotensor.service.kernels import SHARED_LANGUAGES
from cotensor.service.service import Service
from cotensor_world.errors import InputError, UnavailableError, excerpt

_GRACE_SECONDS, _WARMING_SECONDS = 2, 0.25
_THREADS = 256
"""Some operations wait for seconds. With more threads than one burst can take, they do not hold up the rest."""
_log = logging.getLogger(__name__)


def listen(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (socket.gaierror, UnicodeError):
        raise InputError(f"{excerpt(host)} is not an address", "Give --host one of this machine's") from None
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UnavailableError(f"port {port} is in use", "Give another --port, or 0 for a free one") from None
        raise UnavailableError(f"cannot listen there: {error.strerror}", "Give another --host or --port") from None
    # Connections inherit this. asyncio sets it only on its own sockets, and without it each answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server(uvicorn.Server):
    def __init__(self, service: Service, listening: Callable[[], None]) -> None:
        self.app, self._listening = App(service), listening
        super().__init__(
            uvicorn.Config(
                self.app,
                http="h11",
                ws="none",
                lifespan="on",
                log_config=None,
                log_level="warning",
                access_log=False,  # it would hold sign-in links
                server_header=False,
                timeout_graceful_shutdown=_GRACE_SECONDS,
            )
        )

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        to_thread.current_default_thread_limiter().total_tokens = _THREADS
        await super().startup(sockets)
        self._listening()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.app.streams.close()
        await super().shutdown(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's, it does not raise the signal again afterwards."""
        self.should_exit = True


def _announce(service: Service, url: str, as_json: bool) -> None:
    """The first token is made only now, so that a start that fails cannot lose it."""
    user, secret, link = service.campaigns.user, None, None
    if not service.tokens.all():
        secret = service.tokens.create(user, [AccessRole.OWNER, AccessRole.REVIEWER])[1]
        link = url + tokens.sign_in_path(secret)
    _log.info("listening", extra={"url": url})
    if as_json:
        print(json.dumps({"url": url, "sign_in": link, "token": secret}), flush=True)
    elif secret:
        made = f"This first token is for {user}, as owner and reviewer. It is not shown again."
        print(f"Serving on {url}\n{made}\nToken:   {secret}\nSign in: {link}", flush=True)
    else:
        print(f"Serving on {url}\nFor a token and a sign-in link: cotensor token create USER --role ROLE", flush=True)


def serve(host: str, port: int, foreign: bool, as_json: bool) -> None:
    logs.configure()
    with listen(host, port) as listener, Campaigns() as campaigns:
        if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
            _log.warning("other machines can connect, and tokens travel in the clear: put a proxy with TLS in front")
        campaigns.languages = SHARED_LANGUAGES if foreign else frozenset()
        service, url = Service(campaigns), url_of(listener)
        warming = threading.Timer(_WARMING_SECONDS, warm_up, [service.local()])
        warming.daemon = True

        def listening() -> None:
            _announce(service, url, as_json)
            warming.start()

        with service.conducting():
            Server(service, listening).run([listener])
    _log.info("stopped")
