"""A loopback proxy that loses what it is told to, and a server with set answers."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


@contextmanager
def _running(server):
    server.daemon_threads = True
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.server_address[1]}"
    finally:
        server.shutdown()
        server.server_close()
        thread.join()


def lossy(url, passing):
    """`passing(piece)` gives what gets through of a piece of an answer. If that is not all, the connection drops."""
    address = urlsplit(url)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((address.hostname, address.port)) as upstream, suppress(OSError):
                threading.Thread(target=self.forward, args=(upstream,), daemon=True).start()
                while piece := upstream.recv(1 << 16):
                    self.request.sendall(passed := passing(piece))
                    if passed != piece:
                        break
                self.request.shutdown(socket.SHUT_RDWR)

        def forward(self, upstream):
            with suppress(OSError):
                while piece := self.request.recv(1 << 16):
                    upstream.sendall(piece)
                upstream.shutdown(socket.SHUT_RDWR)

    return _running(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler))


@contextmanager
def scripted(*answers):
    """Gives its URL and the requests so far. An answer is (status, headers, text), and the last one repeats."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            requests.append(self)
            status, headers, text = answers[min(len(requests), len(answers)) - 1]
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with _running(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as url:
        yield url, requests
