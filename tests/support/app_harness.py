"""Runs the application against a scripted model, with a temporary home directory and scripted approval responses."""

import asyncio
import json
import linecache
import subprocess
import sys
import time
from dataclasses import dataclass, field

import tomlkit

from desktop.agent.approval.requests import ApprovalResponse
from desktop.agent.events import ApprovalRequested, MessageAdded
from desktop.agent.messages import ToolResult, UserMessage, UserNotice
from desktop.application.assistant import Assistant

APPROVE = ApprovalResponse("approve")
DENY = ApprovalResponse("deny")
MODELS = ["anthropic/claude-sonnet-5-6", "openai/gpt-6.2-sol", "compatible/test-model"]
SAYSO_COMMAND = [sys.executable, "-m", "desktop"]
WAIT_TIMEOUT_SECONDS = 60


def describe_condition(condition):
    """Return the location and source line of the callable `condition`, or its repr if it has no source."""
    code = getattr(condition, "__code__", None)
    if code is None:
        return repr(condition)
    source_line = linecache.getline(code.co_filename, code.co_firstlineno).strip()
    return f"`{source_line}` ({code.co_filename}:{code.co_firstlineno})"


async def wait_until(condition, description=None):
    """Poll `condition` until it returns a truthy value, and return that value.

    On timeout, the error contains `description`, or by default the source line of `condition`.
    `qtbot.waitUntil` is not used because it blocks the other asyncio tasks.
    """
    deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
    while not (value := condition()):
        if time.monotonic() >= deadline:
            description = description or describe_condition(condition)
            raise TimeoutError(f"Timed out after {WAIT_TIMEOUT_SECONDS} s waiting for {description}")
        await asyncio.sleep(0.005)
    return value


@dataclass
class TurnResult:
    """The finish reason and the events of one turn."""

    reason: str = ""
    events: list = field(default_factory=list)

    def get_added_messages(self, kind):
        return [
            event.message
            for event in self.events
            if isinstance(event, MessageAdded) and isinstance(event.message, kind)
        ]

    @property
    def approval_requests(self):
        return [
            event.request
            for event in self.events
            if isinstance(event, ApprovalRequested) and not event.request.countdown_seconds
        ]

    @property
    def results(self):
        return self.get_added_messages(ToolResult)

    @property
    def notices(self):
        return self.get_added_messages(UserNotice)


class AppHarness:
    """Owns the settings file, the Assistant and the current session of one test."""

    def __init__(self, home, server):
        self.home = home
        self.server = server
        self.documents = home / "Documents"
        self.documents.mkdir()
        self.settings_path = home / ".sayso" / "settings.toml"
        self.settings_path.parent.mkdir()
        self.settings = {
            "model": MODELS[2],
            "folders": ["~/Documents"],
            "providers": {
                "anthropic": {"kind": "anthropic", "base_url": server.url},
                "openai": {"kind": "openai", "base_url": f"{server.url}/v1"},
                "compatible": {"kind": "openai-compatible", "base_url": f"{server.url}/v1"},
            },
        }
        self._assistant = self._session = None
        self.configure_settings()

    def configure_settings(self, **settings):
        self.settings |= settings
        self.settings_path.write_text(tomlkit.dumps(self.settings), "utf-8")
        if self._assistant:
            self._assistant.settings.load_settings()

    def write_file(self, name, content):
        """Write `content` to the path `name`, relative to the home directory, and return the full path."""
        (path := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    @property
    def assistant(self):
        if not self._assistant:
            self._assistant = Assistant()
            self._assistant.settings.load_settings()
        return self._assistant

    @property
    def session(self):
        return self._session or self.new_chat()

    def new_chat(self):
        self._session = self.assistant.open_session()
        return self._session

    async def run_turn(self, message, *steps, answer=APPROVE):
        """Run a turn in which the model follows `steps`. If `message` is None, resume the previous turn.

        `answer` responds to each approval request. It is an ApprovalResponse, a list of them in order, a function
        of the request, or None to leave the request pending. Countdown requests are left to expire.
        """
        self.server.enqueue_steps(*steps)
        turn = TurnResult()
        session = self.session

        def handle_event(event):
            turn.events.append(event)
            if isinstance(event, ApprovalRequested) and not event.request.countdown_seconds:
                response = answer.pop(0) if isinstance(answer, list) else answer
                if callable(response):
                    response = response(event.request)
                if response:
                    event.response.set_result(response)

        session.listeners.append(handle_event)
        if message is None:
            session.resume_turn()
        else:
            session.send_message(UserMessage(message) if isinstance(message, str) else message)
        turn.reason = await session.wait_until_finished()
        session.listeners.remove(handle_event)
        return turn

    async def run_tool_calls(self, calls, answer=APPROVE):
        """Run a turn in which the model makes `calls` (one call or a list) and then replies with text."""
        turn = await self.run_turn("Do it.", calls, "Done.", answer=answer)
        assert turn.reason == "answer", turn.notices
        return turn

    async def undo_latest_turn(self):
        """Undo the latest turn that changed something, and return the conflicts."""
        services = await self.assistant.load_tool_services()
        return await self.assistant.undo_actions(services.journal.get_latest_turn_actions(self.session.id))

    async def restart_app(self):
        chat_id = self.session.id
        await self.close()
        self._session = self.assistant.open_session(chat_id)

    async def close(self):
        if self._assistant:
            await self._assistant.close()
        self._assistant = self._session = None

    def run_cli(self, *arguments, stdin=""):
        """Run the `sayso` command in a subprocess. For `run --json`, the result also has the parsed `events`."""
        process = subprocess.run(
            [*SAYSO_COMMAND, *arguments], input=stdin, capture_output=True, encoding="utf-8", timeout=150
        )
        if arguments[0] == "run" and "--json" in arguments:
            process.events = [json.loads(line) for line in process.stdout.splitlines()]
        return process
