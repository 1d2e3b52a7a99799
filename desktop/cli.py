"""The `sayso` command. It imports only what the chosen subcommand needs."""

import argparse
import importlib
import io
import sys
from typing import NoReturn

from desktop import __version__
from desktop.common.lazy_imports import enable_lazy_sdk_imports
lazy from desktop.terminal import commands
lazy from desktop.ui.app import main as open_window


class _ArgumentParser(argparse.ArgumentParser):
    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        super().exit(min(status, 1), message)  # every failure exits with 1, including usage errors


def build_parser() -> argparse.ArgumentParser:
    parser = _ArgumentParser(prog="sayso", description="With no command, Sayso opens its window.")
    parser.add_argument("--version", action="version", version=f"sayso {__version__}")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND")

    run_parser = subparsers.add_parser("run", help="one turn in the terminal")
    run_parser.add_argument("prompt")
    run_parser.add_argument("--project", metavar="NAME", help="put the chat in this project")
    run_parser.add_argument("--chat", metavar="ID", help="continue this chat")
    run_parser.add_argument("--model", metavar="PROVIDER/MODEL")
    run_parser.add_argument("--attach", metavar="FILE", action="append", default=[])
    run_parser.add_argument("--json", action="store_true", help="print one event a line")

    undo_parser = subparsers.add_parser("undo", help="take back a chat's latest changes")
    undo_parser.add_argument("chat", metavar="CHAT_ID")

    key_parser = subparsers.add_parser("key", help="store a secret from standard input in the keyring, or delete it")
    key_parser.add_argument("action", choices=["set", "delete"])
    key_parser.add_argument("name", metavar="NAME", help="provider/<name>, mail/<name>, web/<name> or mcp/<name>")

    export_parser = subparsers.add_parser("export", help="print a chat as Markdown or JSON")
    export_parser.add_argument("chat", metavar="CHAT_ID")
    export_parser.add_argument("--json", action="store_true")

    subparsers.add_parser("doctor", help="check the keyring, providers, mail, MCP servers and sandbox")
    subparsers.add_parser("index", help="bring the search index up to date")
    subparsers.add_parser("ask", help="open the quick-ask window")
    schedule_parser = subparsers.add_parser("schedule", help="run the schedules that are due")
    schedule_parser.add_argument("action", choices=["run"])
    return parser


def main() -> None:
    enable_lazy_sdk_imports()
    if isinstance(sys.stderr, io.TextIOWrapper):
        sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")
    arguments = build_parser().parse_args()
    if arguments.child:
        importlib.import_module(arguments.child).main()
    elif arguments.command in (None, "ask"):
        sys.exit(open_window(quick_ask=arguments.command == "ask"))
    else:
        sys.exit(commands.main(arguments))
