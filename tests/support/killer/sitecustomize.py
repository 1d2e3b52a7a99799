"""Logs the crash points of a process and sends it SIGKILL at one. Put this directory first on its PYTHONPATH.

There is a crash point before each SQL statement and IMAP command, and before and after each file system change,
SMTP exchange and write to stdout. Their names are written to the file KILL_LOG. KILL_AT is the index of the fatal
crash point, counted from the first whose name contains KILL_FROM.
"""

import itertools
import os
import runpy
import signal
import smtplib
import sqlite3
import sys
from pathlib import Path

runpy.run_path(str(Path(__file__).parent.parent / "guard" / "sitecustomize.py"))

_LOG_DESCRIPTOR = os.open(os.environ.pop("KILL_LOG"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
_START_MARKER = os.environ.pop("KILL_FROM")
_KILL_INDEX = int(os.environ.pop("KILL_AT"))
os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].partition(os.pathsep)[2]  # do not instrument subprocesses
_crash_point_counter = None


def _record_crash_point(name):
    global _crash_point_counter
    name = " ".join(name[:160].split())
    os.write(_LOG_DESCRIPTOR, f"{name}\n".encode(errors="replace"))
    if not _crash_point_counter and _START_MARKER in name:
        _crash_point_counter = itertools.count()
    if _crash_point_counter and next(_crash_point_counter) == _KILL_INDEX:
        os.kill(os.getpid(), signal.SIGKILL)


def _instrument_function(owner, name, label=lambda *arguments: ""):
    function = getattr(owner, name)

    def call_instrumented(*arguments, **keywords):
        _record_crash_point(f"before {name} {label(*arguments)}")
        result = function(*arguments, **keywords)
        _record_crash_point(f"after {name} {label(*arguments)}")
        return result

    setattr(owner, name, call_instrumented)


def _connect_with_tracing(*arguments, connect=sqlite3.connect, **keywords):
    connection = connect(*arguments, **keywords)
    connection.set_trace_callback(lambda sql: sql.startswith(("SELECT", "--")) or _record_crash_point(f"sql {sql}"))
    return connection


for _name in ("rename", "replace", "unlink", "rmdir", "symlink", "chmod", "utime", "fsync"):
    _instrument_function(os, _name)
_instrument_function(smtplib.SMTP, "send", lambda server, data: f"smtp {data[:4]!r}".lower())
_instrument_function(smtplib.SMTP, "getreply")
_instrument_function(sys.stdout, "write", str)
sqlite3.connect = _connect_with_tracing
sys.addaudithook(lambda event, arguments: event == "imaplib.send" and _record_crash_point("imap"))
