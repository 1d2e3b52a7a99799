"""Runs a real GNOME Keyring on a private D-Bus session bus."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, contextmanager


@contextmanager
def run_process(command, **options):
    """Yield a Popen for `command`. On exit, terminate it, and kill it if it is still running after 5 seconds."""
    with subprocess.Popen(command, **options) as child:
        try:
            yield child
        finally:
            child.terminate()
            try:
                child.wait(5)
            except subprocess.TimeoutExpired:  # an HTTP server waits for its clients, whose event loop may be stopped
                child.kill()


@contextmanager
def run_keyring_service():
    """Start a session bus and an unlocked keyring, and yield the bus address."""
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        environment = {"PATH": os.environ["PATH"], "HOME": directory, "XDG_RUNTIME_DIR": directory}
        options = {"env": environment, "stderr": subprocess.DEVNULL, "text": True}
        bus_command = [
            "dbus-daemon",
            "--session",
            "--nofork",
            "--print-address",
            f"--address=unix:path={directory}/bus",
        ]
        address = (
            stack.enter_context(run_process(bus_command, stdout=subprocess.PIPE, **options)).stdout.readline().strip()
        )
        environment["DBUS_SESSION_BUS_ADDRESS"] = address
        unlock_command = ["gnome-keyring-daemon", "--foreground", "--unlock", "--components=secrets"]
        daemon = stack.enter_context(
            run_process(unlock_command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, **options)
        )
        daemon.stdin.write("test")
        daemon.stdin.close()
        subprocess.run(["gdbus", "wait", "--session", "--timeout=60", "org.freedesktop.secrets"], check=True, **options)
        yield address


def clear_keyring():
    import secretstorage

    with closing(secretstorage.dbus_init()) as connection:
        for item in list(secretstorage.get_default_collection(connection).get_all_items()):
            item.delete()


def reset_keyring_backend():
    """Make the `keyring` package select its backend again.

    WORKAROUND: the package caches its choice for the whole process, and has no public API to clear the cache.
    """
    if keyring := sys.modules.get("keyring"):
        keyring.core._keyring_backend = None
        keyring.backend.get_all_keyring.saved_result = None
        keyring.backend.get_all_keyring.reset()
