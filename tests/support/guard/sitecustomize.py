"""Blocks every connection and DNS lookup beyond loopback. Child processes load this module through PYTHONPATH."""

import os
import sys


def _block_external_network(event, args):
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    else:
        return
    host = host.decode() if isinstance(host, bytes) else host
    if host and host not in ("localhost", "::1") and not host.startswith("127."):
        # The host is also logged, because the code under test may swallow the exception.
        with open(os.environ["SAYSO_TEST_ESCAPES"], "a") as log_file:
            log_file.write(f"{host}\n")
        raise ConnectionRefusedError(f"tests may only connect to loopback, not to {host}")


sys.addaudithook(_block_external_network)
