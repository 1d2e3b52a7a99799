"""The functions of one script: one for each scriptable tool, and `read_table`, `get_file_info` and `help`."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from desktop.agent.execution.prepared_call import format_exception
from desktop.agent.messages import JsonObject
from desktop.agent.tool import AccessRefusedError, DeniedError, Tool, ToolCancelledError, ToolError, tool
from desktop.tools.changes.staging import StagingLimitError
from desktop.tools.documents.reader import translate_parse_errors
from desktop.tools.documents.structured import read_file_properties
from desktop.tools.documents.table_reader import parse_table
from desktop.tools.documents.worker import run_in_worker
from desktop.tools.scripts.host.file_access import FileAccess
from desktop.tools.scripts.host.signatures import bind_arguments, format_help, format_signature
from desktop.tools.scripts.host.tool_calls import ScriptLimitError, ToolCaller

_FATAL_ERRORS = (DeniedError, ToolCancelledError, ScriptLimitError, StagingLimitError)
_ARGUMENT_ERROR_SUFFIX = " Call it again as its schema says."


class ScriptFunctions:
    """Dispatches the sandbox's calls, and converts errors to the built-in types that a script can catch."""

    def __init__(self, caller: ToolCaller, files: FileAccess) -> None:
        self.fatal_error: ToolError | None = None  # it ends the script, even if the script catches it
        self.last_refusal = ""
        self._caller = caller
        self._files = files
        self._local_functions: dict[str, Callable[..., object]] = {
            "read_table": self.read_table,
            "get_file_info": self.get_file_info,
        }
        self.tools = {**caller.tools, **{name: tool(function) for name, function in self._local_functions.items()}}

    def read_table(self, path: str, sheet: str = "", header_row: int = 0, encoding: str = "") -> list[dict[str, Any]]:
        """The rows of a CSV file or a sheet, as dictionaries keyed by column header. CSV cells are strings; a sheet
        has numbers too, and ISO dates. The header is found below any title, unless header_row (from 1) gives it."""
        rows, notices = self._parse_file(parse_table, path, sheet, header_row, encoding)
        self._caller.add_notices(notices)
        return list(rows)

    def get_file_info(self, path: str) -> dict[str, Any]:
        """A dictionary with page_count, taken_at (ISO), width and height, where they apply."""
        return dict(self._parse_file(read_file_properties, path))

    def call_function(self, name: str, positional: Sequence[object], keywords: Mapping[str, object]) -> object:
        function_tool = self.tools[name]
        try:
            arguments = bind_arguments(function_tool, positional, keywords)
            if name in self._local_functions:
                return self._local_functions[name](**_validate_local_arguments(function_tool, arguments))
            if not (function_tool.reads and "id" in arguments):  # reading a mail cannot involve a buffered file
                self._files.flush_buffers()
            return self._caller.call_tool(function_tool, arguments)
        except ToolError as error:
            if not str(error).startswith("Bad arguments"):
                raise
            message = str(error).removesuffix(_ARGUMENT_ERROR_SUFFIX)
            raise TypeError(f"{message} The signature is {format_signature(function_tool)}") from None

    def get_help(self, subject: str) -> str:
        """Describe the function that `subject`, a name or a function's repr, names, or else all of them."""
        named_tools = [self.tools[word] for word in re.findall(r"\w+", subject) if word in self.tools]
        return format_help(named_tools or self.tools.values())

    def guard_callback[**P, T](self, callback: Callable[P, T]) -> Callable[P, T]:
        """Wrap a `callback` from the sandbox, so that it raises only built-in exceptions."""

        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            if self.fatal_error:
                raise RuntimeError(str(self.fatal_error))
            try:
                return callback(*args, **kwargs)
            except _FATAL_ERRORS as error:
                self.fatal_error = error
                raise RuntimeError(str(error)) from None
            except AccessRefusedError as error:
                self.last_refusal = str(error)
                raise PermissionError(str(error)) from None
            except ToolError as error:
                error_type = FileNotFoundError if " does not exist" in str(error) else RuntimeError
                raise error_type(str(error)) from None
            except TypeError, FileNotFoundError, FileExistsError:
                raise
            except Exception as error:
                raise RuntimeError(format_exception(error)) from None

        return call

    def _parse_file(self, parse: Callable[..., Any], raw_path: str, *arguments: object) -> Any:
        path = self._files.resolve_path(raw_path)
        name = os.path.basename(path)
        data = self._files.read_bytes(path)
        with translate_parse_errors(name):
            return run_in_worker(self._caller.stop_event, parse, data, name, *arguments)


def _validate_local_arguments(function_tool: Tool, arguments: JsonObject) -> JsonObject:
    arguments = {name: value for name, value in arguments.items() if value is not None}
    has_known_names = "path" in arguments and arguments.keys() <= function_tool.schema["properties"].keys()
    has_valid_types = all(type(value) is (int if name == "header_row" else str) for name, value in arguments.items())
    if not (has_known_names and has_valid_types):
        raise ToolError("Bad arguments: it needs a path, and each argument must have its declared type.")
    return arguments
