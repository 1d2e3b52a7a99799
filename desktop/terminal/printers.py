"""Printing a turn's events as plain text or JSON lines, and reading approval responses from standard input."""

import asyncio
import json
import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from desktop.agent.approval.previews import FormPreview, escape_invisible, escape_single_line
from desktop.agent.approval.requests import ApprovalRequest, ApprovalResponse
from desktop.agent.events import (
    ApprovalRequested,
    Event,
    MessageAdded,
    ProgressUpdated,
    RetryStarted,
    TextDelta,
    TurnFinished,
)
from desktop.agent.messages import Reply, ToolResult, UserNotice
from desktop.common.threads import run_in_thread

_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def escape_terminal_controls(text: str) -> str:
    """Escape control characters, so that model output cannot move the cursor or restyle a later approval prompt."""
    return _CONTROL_CHARACTER_PATTERN.sub(lambda match: escape_invisible(match[0]), text.replace("\r\n", "\n"))


def print_warning(text: str, end: str = "\n") -> None:
    print(escape_terminal_controls(text), file=sys.stderr, end=end, flush=True)


class EventPrinter(ABC):
    """A session listener that prints events and prompts for approvals."""

    def __init__(self) -> None:
        self._input_tasks: set[asyncio.Task[None]] = set()
        self.stop_turn: Callable[[], None] = lambda: None
        self._approval_lock = asyncio.Lock()

    @abstractmethod
    def begin_chat(self, chat_id: str) -> None: ...

    @abstractmethod
    def print_event(self, event: Event) -> None: ...

    @abstractmethod
    def print_approval_request(self, request: ApprovalRequest, text: str) -> None: ...

    def print_failure(self, message: str) -> None:
        self.print_event(MessageAdded(UserNotice(message, is_error=True)))
        self.print_event(TurnFinished("error"))

    def __call__(self, event: Event) -> None:
        if not isinstance(event, ApprovalRequested):
            with self._handle_broken_pipe():
                self.print_event(event)
        elif event.request.countdown_seconds:
            print_warning(f"Going ahead in {event.request.countdown_seconds:g} s. Press Ctrl+C to take it back.")
        else:
            task = asyncio.create_task(self._prompt_for_approval(event))
            self._input_tasks.add(task)
            task.add_done_callback(self._input_tasks.discard)
            event.response.add_done_callback(lambda _: task.cancel())

    @contextmanager
    def _handle_broken_pipe(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:  # the reader closed standard output
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            self.stop_turn()

    async def _prompt_for_approval(self, event: ApprovalRequested) -> None:
        request = event.request
        values: dict[str, str] = {}
        text = request.format_text()
        if request.scopes[0] == "chat":
            text += f"\nApproving lets this chat {escape_single_line(request.grant_description)}."
        async with self._approval_lock:
            with self._handle_broken_pipe():
                self.print_approval_request(request, text)
            is_approved = (await run_in_thread(_read_line)).lower() == "y"
            if is_approved and isinstance(form := request.items[0].preview, FormPreview):
                for field in form.fields:
                    print_warning(f"{field.label} [{' | '.join(field.choices) or field.value}]: ", end="")
                    values[field.name] = await run_in_thread(_read_line) or field.value
        if not event.response.done():
            event.response.set_result(ApprovalResponse("approve" if is_approved else "deny", values=values))


class JsonPrinter(EventPrinter):
    """Prints one JSON event per line to standard output."""

    has_begun = False

    def begin_chat(self, chat_id: str) -> None:
        self.has_begun = True
        _write_json_line(type="chat", id=chat_id)

    def print_failure(self, message: str) -> None:
        if not self.has_begun:
            self.begin_chat("")
        print_warning(message)
        super().print_failure(message)

    def print_approval_request(self, request: ApprovalRequest, text: str) -> None:
        _write_json_line(type="approval", ids=request.call_ids, title=request.title, preview=text)

    def print_event(self, event: Event) -> None:
        match event:
            case TextDelta():
                _write_json_line(type="text", text=event.text)
            case RetryStarted():
                _write_json_line(type="retry", message=event.message)
            case MessageAdded(Reply() as reply):
                for call in reply.calls:
                    _write_json_line(type="tool_call", id=call.id, name=call.name, arguments=call.arguments)
            case MessageAdded(ToolResult() as result):
                content = f"{result.content}\n{result.annotation}" if result.annotation else result.content
                _write_json_line(type="tool_result", id=result.call_id, is_error=result.is_error, content=content)
            case MessageAdded(UserNotice(is_error=True) as notice):
                _write_json_line(type="error", message=notice.text)
            case MessageAdded(UserNotice() as notice):
                print_warning(notice.text)
            case TurnFinished():
                _write_json_line(type="done", reason=event.reason)


class PlainPrinter(EventPrinter):
    """Prints the answer and approval requests to standard output, and everything else to standard error."""

    chat_id = ""
    is_mid_line = False

    def begin_chat(self, chat_id: str) -> None:
        self.chat_id = chat_id

    def print_approval_request(self, request: ApprovalRequest, text: str) -> None:
        print(f"\n{text}\n\nApprove? [y/N] ", end="" if sys.stdin and sys.stdin.isatty() else "\n", flush=True)

    def print_event(self, event: Event) -> None:
        if isinstance(event, TextDelta):
            print(escape_terminal_controls(event.text), end="", flush=True)
            self.is_mid_line = not event.text.endswith("\n")
        elif self.is_mid_line and isinstance(event, MessageAdded | RetryStarted | TurnFinished):
            print(flush=True)
            self.is_mid_line = False
        match event:
            case RetryStarted():
                print_warning(event.message)
            case ProgressUpdated() if event.output:
                print_warning(event.output, end="")
            case MessageAdded(Reply() as reply):
                for call in reply.calls:
                    print_warning(
                        escape_single_line(f"· {call.name} {json.dumps(call.arguments, ensure_ascii=False)[:120]}")
                    )
                for link in reply.links:
                    print(escape_single_line(f"Source: {link.url}"))
            case MessageAdded(ToolResult(is_error=True) as result):
                print_warning(f"  {result.status}: {escape_single_line(result.content[:300])}")
            case MessageAdded(UserNotice() as notice):
                print_warning(notice.text)
            case TurnFinished() if self.chat_id:
                print_warning(f"chat {self.chat_id}")


def _write_json_line(**fields: object) -> None:
    sys.stdout.write(json.dumps(fields) + "\n")
    sys.stdout.flush()


def _read_line() -> str:
    """Read one line from file descriptor 0. A thread blocked in buffered `sys.stdin` would abort interpreter exit."""
    line = b""
    try:
        while (byte := os.read(0, 1)) not in (b"", b"\n"):
            line += byte
    except OSError:
        return ""
    return line.decode(errors="replace").strip()
