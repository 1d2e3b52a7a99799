"""A TCP proxy on loopback that can delay client data, to simulate a stalled server."""

import socket
import socketserver
import threading
from contextlib import suppress


class StallingProxy(socketserver.ThreadingTCPServer):
    """Data that arrives between `stall` and `resume` is delivered on `resume`, even if the client disconnected."""

    daemon_threads = True

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        self.upstream_port = upstream_port
        self.port = self.server_address[1]
        self.is_forwarding = threading.Event()
        self.is_holding_data = threading.Event()
        self.exempts_new_connections = False
        self.resume_forwarding()

    def stall(self):
        self.is_holding_data.clear()
        self.is_forwarding.clear()

    def resume_forwarding(self):
        self.is_forwarding.set()


class _ProxyHandler(socketserver.BaseRequestHandler):
    def handle(self):
        is_exempt = self.server.exempts_new_connections
        with socket.create_connection(("127.0.0.1", self.server.upstream_port)) as upstream, suppress(OSError):
            threading.Thread(target=self._forward_replies, args=(upstream,), daemon=True).start()
            while data := self.request.recv(65536):
                if not (is_exempt or self.server.is_forwarding.is_set()):
                    self.server.is_holding_data.set()
                    self.server.is_forwarding.wait()
                upstream.sendall(data)
            upstream.shutdown(socket.SHUT_RDWR)

    def _forward_replies(self, upstream):
        with suppress(OSError):
            while data := upstream.recv(65536):
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)
