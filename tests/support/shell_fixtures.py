"""Helpers that run shell commands through the application and inspect their effects."""

import os
import stat

import psutil

from tests.support.app_harness import APPROVE
from tests.support.model_steps import build_call

DUMMY_PRIVATE_KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nMARKER\n-----END OPENSSH PRIVATE KEY-----\n"


async def run_shell_command(world, command, answer=APPROVE, **arguments):
    turn = await world.run_tool_calls(build_call("run_shell", command=command, **arguments), answer=answer)
    turn.result = turn.results[0]
    turn.text = turn.result.content
    return turn


def get_preview_rows(ran):
    return [(row.group, row.text, row.destination) for row in ran.approval_requests[-1].items[0].preview.rows]


def snapshot_modes_and_contents(folder):
    """Map each relative path under `folder` to its mode and its bytes or symlink target."""
    snapshot = {}
    for parent, directories, files in os.walk(folder):
        for name in directories + files:
            mode = os.lstat(path := os.path.join(parent, name)).st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else None
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            snapshot[os.path.relpath(path, folder)] = (mode, content)
    return snapshot


def find_sleep_processes(seconds):
    """Return the running processes whose command line is `sleep <seconds>`."""
    return [process for process in psutil.process_iter(["cmdline"]) if process.info["cmdline"] == ["sleep", seconds]]
