import asyncio
import os
import subprocess
import sys
import threading

import psutil
import pytest

from desktop.agent.tool import ToolCancelledError, ToolError
from desktop.common.threads import run_in_thread
from desktop.tools.documents import worker
from desktop.tools.documents.worker import DocumentParseError, run_in_worker
from tests.support.app_harness import wait_until
from tests.support.documents_fixtures import block_forever


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_worker_is_reused_after_calls_that_print_or_raise():
    worker_pid = run_in_worker(None, os.getpid)
    assert run_in_worker(None, os.write, 1, b"noise") == 5
    with pytest.raises(DocumentParseError, match="invalid literal"):
        run_in_worker(None, int, "x")
    assert run_in_worker(None, os.getpid) == worker_pid != os.getpid()


def test_a_crash_fails_only_that_call():
    with pytest.raises(DocumentParseError, match="crashed"):
        run_in_worker(None, os._exit, 1)
    assert run_in_worker(None, abs, -1) == 1


async def test_a_process_that_died_while_idle_is_replaced():
    pid = run_in_worker(None, os.getpid)
    psutil.Process(pid).kill()
    await wait_until(
        lambda: (
            has_exited(pid)
            and all(
                idle_worker.process.poll() is not None
                for idle_worker in worker._idle_workers
                if idle_worker.process.pid == pid
            )
        )
    )
    assert run_in_worker(None, os.getpid) != pid


def test_worker_is_killed_on_timeout(tmp_path, monkeypatch):
    pid = run_in_worker(None, os.getpid)
    monkeypatch.setattr(worker, "TIMEOUT_SECONDS", 0.2)
    with pytest.raises(ToolError, match=r"over 0\.2 seconds"):
        run_in_worker(None, block_forever, tmp_path / "pid")
    assert has_exited(pid)


def test_worker_is_killed_at_the_memory_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "MAX_MEMORY_BYTES", 200_000_000)
    with pytest.raises(ToolError, match="over 200 MB of memory"):
        run_in_worker(None, block_forever, tmp_path / "pid", 250)


async def test_stop_ends_the_parser_and_other_calls_do_not_wait_for_it(tmp_path):
    stop_event = threading.Event()
    task = asyncio.create_task(run_in_thread(run_in_worker, stop_event, block_forever, tmp_path / "pid"))
    await wait_until((tmp_path / "pid").exists)
    assert await run_in_thread(run_in_worker, None, abs, -1) == 1
    stop_event.set()
    with pytest.raises(ToolCancelledError):
        await task
    assert has_exited(int((tmp_path / "pid").read_text()))


async def test_an_idle_process_ends(monkeypatch):
    monkeypatch.setattr(worker, "IDLE_TIMEOUT_SECONDS", 0.01)
    pid = run_in_worker(None, os.getpid)
    assert await wait_until(lambda: has_exited(pid))


async def test_a_busy_parser_does_not_outlive_sayso_being_killed(tmp_path):
    code = (
        "import sys; from desktop.tools.documents.worker import run_in_worker; "
        "from tests.support.documents_fixtures import block_forever; run_in_worker(None, block_forever, sys.argv[1])"
    )
    with subprocess.Popen([sys.executable, "-c", code, tmp_path / "pid"]) as parent_process:
        try:
            await wait_until((tmp_path / "pid").exists)
        finally:
            parent_process.kill()
    assert await wait_until(lambda: has_exited(int((tmp_path / "pid").read_text())))
