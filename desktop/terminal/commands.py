"""The subcommands. Each returns the exit status."""

import asyncio
import gc
import getpass
import io
import signal
import sys
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from desktop.agent.approval.previews import escape_single_line
from desktop.agent.execution.prepared_call import format_exception
from desktop.agent.messages import UserMessage
from desktop.agent.model_info import ModelRef
from desktop.agent.session import ChatError
from desktop.agent.tool import ToolError
from desktop.application.assistant import Assistant
from desktop.application.chats import export
from desktop.application.chats.projects import assign_project
from desktop.application.chats.undo import UndoService
from desktop.common import log
from desktop.common.directories import get_app_directories
from desktop.common.threads import run_in_thread
from desktop.settings.file import SettingsError, SettingsFile
from desktop.settings.schema import Settings
from desktop.settings.secret_store import KeyringError, SecretStore
from desktop.store.chats import ChatRecord
from desktop.store.database import describe_quarantined_databases
from desktop.terminal.printers import JsonPrinter, PlainPrinter, escape_terminal_controls, print_warning
from desktop.tools.registry import iter_settings_sections, list_secret_kinds
lazy from desktop.application.diagnostics import run_diagnostics
lazy from desktop.application.scheduler import run_due_schedules
lazy from desktop.terminal.index_command import update_search_index

EXPECTED_ERRORS = (ChatError, KeyringError, SettingsError, ToolError)


def main(arguments: Namespace) -> int:
    """Run the subcommand in `arguments`, print any expected error, and return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    command = {
        "run": run_prompt,
        "undo": undo_latest_turn,
        "key": manage_secret,
        "export": export_chat,
        "doctor": print_diagnostics,
        "schedule": run_schedules,
        "index": update_index,
    }[arguments.command]
    log.configure_logging()
    gc.freeze()  # the modules imported so far are never garbage, so no collection has to scan them
    try:
        return asyncio.run(command(arguments))
    except EXPECTED_ERRORS as error:
        print_warning(str(error))
    except KeyboardInterrupt, BrokenPipeError:
        pass
    except OSError as error:
        print_warning(f"{format_exception(error)}. Check the disk's space and permissions.")
    return 1


@asynccontextmanager
async def open_assistant() -> AsyncIterator[Assistant]:
    """Yield an Assistant. On exit, close it and report each database that was quarantined meanwhile."""
    data_directory = get_app_directories()[1]
    earlier_messages = describe_quarantined_databases(data_directory)
    assistant = Assistant()
    try:
        yield assistant
    finally:
        await assistant.close()
        for message in describe_quarantined_databases(data_directory):  # most databases open lazily
            if message not in earlier_messages:
                print_warning(message)


async def run_prompt(arguments: Namespace) -> int:
    """Implement `sayso run`: run one turn and print its events."""
    printer = JsonPrinter() if arguments.json else PlainPrinter()
    try:
        async with open_assistant() as assistant:
            settings = assistant.settings.load_settings()
            session = assistant.open_session(arguments.chat)
            printer.begin_chat(session.id)
            if arguments.project:
                assign_project(assistant, session, arguments.project)
            if arguments.model:
                session.model = _validate_model_name(arguments.model, settings)
            printer.stop_turn = session.stop_turn
            session.listeners.append(printer)
            if not arguments.prompt.strip() and not arguments.attach:
                raise ChatError("The prompt is empty. Say what Sayso should do.")
            attachments = tuple(
                [attachment for path in arguments.attach for attachment in await assistant.load_attachments(path)]
            )
            loop = asyncio.get_running_loop()
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(signal_number, lambda *_: loop.call_soon_threadsafe(session.stop_turn))
            session.send_message(UserMessage(arguments.prompt, attachments))
            return 0 if await session.wait_until_finished() == "answer" else 1
    except EXPECTED_ERRORS as error:
        printer.print_failure(str(error))
        return 1


async def undo_latest_turn(arguments: Namespace) -> int:
    async with open_assistant() as assistant:
        chat = _require_chat(assistant, arguments.chat)
        assistant.settings.load_settings()
        report = await UndoService(assistant, chat.id).undo_latest_turn()
        for title in report.undone_titles:
            print(f"Undone: {escape_single_line(title)}")
        for conflict in report.conflicts:
            print_warning(f"Not undone: {escape_single_line(conflict)}")
        if not report.action_count:
            print("This chat has nothing to undo.")
        return 1 if report.conflicts else 0


async def manage_secret(arguments: Namespace) -> int:
    """Implement `sayso key set` and `sayso key delete`."""
    prefix, _, name = arguments.name.partition("/")
    kinds = {kind.prefix: kind for kind in list_secret_kinds()}
    if prefix not in kinds or not name:
        print_warning(f"NAME must be one of {', '.join(f'{prefix}/<name>' for prefix in kinds)}.")
        return 1
    kind = kinds[prefix]
    secret_store = SecretStore()
    await secret_store.check_backend()  # this call has a timeout, unlike the blocking calls below
    if arguments.action == "delete":
        await run_in_thread(kind.delete_secret, secret_store, name)
        return 0
    secret = getpass.getpass(f"Secret for {arguments.name}: ") if sys.stdin.isatty() else sys.stdin.read()
    secret = secret.strip("\r\n") if kind.is_password else secret.strip()
    if not secret:
        print_warning("No secret was given on standard input, so nothing was stored.")
        return 1
    settings = SettingsFile(get_app_directories()[0] / "settings.toml", iter_settings_sections)
    with suppress(SettingsError):  # the secret is then bound when it is first used
        settings.load_settings()
    await run_in_thread(kind.store_secret, secret_store, name, secret, kind.get_address(settings.current, name))
    return 0


async def export_chat(arguments: Namespace) -> int:
    async with open_assistant() as assistant:
        chat = _require_chat(assistant, arguments.chat)
        export_function = export.export_json if arguments.json else export.export_markdown
        text = export_function(chat, assistant.chats.load_messages(chat.id))
        sys.stdout.write(escape_terminal_controls(text) if sys.stdout.isatty() else text)
        return 0


async def print_diagnostics(arguments: Namespace) -> int:
    async with open_assistant() as assistant:
        results = await run_diagnostics(assistant)
    for result in results:
        print(escape_terminal_controls(f"{'ok ' if result.is_ok else 'FIX'}  {result.subject}: {result.message}"))
    return 0 if all(result.is_ok for result in results) else 1


async def run_schedules(arguments: Namespace) -> int:
    async with open_assistant() as assistant:
        assistant.settings.load_settings()
        return await run_due_schedules(assistant)


async def update_index(arguments: Namespace) -> int:
    async with open_assistant() as assistant:
        assistant.settings.load_settings()
        return await update_search_index(assistant)


def _validate_model_name(model: str, settings: Settings) -> str:
    """Return `model`, or raise ChatError for an unknown provider, so that a typo does not select a fallback model."""
    model_ref = ModelRef.parse(model)
    if model_ref.provider not in settings.providers or not model_ref.model_id:
        provider_names = ", ".join(settings.providers) or "none yet"
        raise ChatError(f"There is no model {model}. Give --model PROVIDER/MODEL. The providers are: {provider_names}.")
    return model


def _require_chat(assistant: Assistant, chat_id: str) -> ChatRecord:
    if chat_record := assistant.chats.get_chat(chat_id):
        return chat_record
    raise ChatError(f"There is no chat with the id {chat_id}. `sayso run` prints each chat's id.")
