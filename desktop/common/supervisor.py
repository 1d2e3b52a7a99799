"""A process between Sayso and a program that it starts, which ensures that the program does not outlive Sayso.

The program inherits the supervisor's standard streams, so no data passes through here. When the program exits, or
Sayso's end of the stdin pipe closes (which happens even after SIGKILL), the supervisor terminates the process tree.
"""

import json
import os
import select
import signal
import subprocess
import sys
import threading
from contextlib import suppress
lazy import ctypes
lazy from typing import Any

lazy import psutil

JOB_ENVIRONMENT_VARIABLE = "SAYSO_JOB"  # holds the program's `args`, `env` and `cwd`, as JSON
EXIT_GRACE_SECONDS = 0.5  # the time that the program gets to exit before SIGTERM
KILL_TIMEOUT_SECONDS = 2  # the time between SIGTERM and SIGKILL
_PR_SET_CHILD_SUBREAPER = 36
# On macOS, input on stdin consumes poll's one-shot event, so only a new call reports a later POLLHUP.
_POLL_TIMEOUT_MILLISECONDS = 250 if sys.platform == "darwin" else None


def main() -> None:
    job = json.loads(os.environ[JOB_ENVIRONMENT_VARIABLE])
    try:
        status = _supervise_process(job)
    except (OSError, ValueError) as error:
        print(error, file=sys.stderr, flush=True)
        status = 127
    os._exit(status if status >= 0 else 128 - status)


if sys.platform == "win32":

    def _supervise_process(job: dict[str, Any]) -> int:
        import win32api
        import win32job

        # Windows terminates the job's processes when the supervisor, which holds its only handle, exits.
        job_handle = win32job.CreateJobObject(None, "")
        info_class = win32job.JobObjectExtendedLimitInformation
        limits = win32job.QueryInformationJobObject(job_handle, info_class)
        limits["BasicLimitInformation"]["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
        win32job.SetInformationJobObject(job_handle, info_class, limits)
        win32job.AssignProcessToJobObject(job_handle, win32api.GetCurrentProcess())
        parent = psutil.Process(job.pop("parent"))

        def exit_with_parent() -> None:
            parent.wait()
            os._exit(1)

        threading.Thread(target=exit_with_parent, daemon=True).start()
        return subprocess.call(**job, stdin=0, stdout=1, stderr=2, creationflags=subprocess.CREATE_NO_WINDOW)

else:

    def _supervise_process(job: dict[str, Any]) -> int:
        if sys.platform == "linux":  # as a subreaper, this process adopts descendants that daemonize
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        wakeup_read_fd, wakeup_write_fd = os.pipe()
        for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(signal_number, lambda *_: os.write(wakeup_write_fd, b"."))
        del job["parent"]
        program = subprocess.Popen(**job, start_new_session=True)
        program_exited = threading.Event()
        all_children_exited = threading.Event()

        def reap_children() -> None:
            with suppress(ChildProcessError):
                while True:
                    pid, status = os.wait()
                    if pid == program.pid:
                        program.returncode = os.waitstatus_to_exitcode(status)
                        program_exited.set()
                        os.write(wakeup_write_fd, b".")
            all_children_exited.set()

        threading.Thread(target=reap_children, daemon=True).start()
        poller = select.poll()
        poller.register(0, select.POLLHUP)
        poller.register(wakeup_read_fd, select.POLLIN)
        while not poller.poll(_POLL_TIMEOUT_MILLISECONDS):
            pass
        program_exited.wait(EXIT_GRACE_SECONDS)
        if not all_children_exited.wait(0.01):
            _signal_process_tree(program.pid, signal.SIGTERM)
            all_children_exited.wait(KILL_TIMEOUT_SECONDS)
        for _ in range(50):  # repeated, because a process may fork while the tree is being killed
            _signal_process_tree(program.pid, signal.SIGKILL, include_descendants=not all_children_exited.is_set())
            if all_children_exited.wait(0.05):
                break
        return int(program.returncode or 0)

    def _signal_process_tree(process_group_id: int, signal_number: int, include_descendants: bool = True) -> None:
        if include_descendants:
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    process.send_signal(signal_number)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process_group_id, signal_number)
