"""Adapts common Python idioms that would fail in Monty, or silently give a different result."""

import ast
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field

from desktop import get_resource_path
from desktop.agent.tool import Tool
from desktop.tools.scripts.time_zones import UtcRewriter, ZoneInfoRewriter

_REGEX_FUNCTION_NAMES = {"compile", "search", "match", "findall", "finditer", "split", "sub", "subn"}
_DECODING_KEYWORDS = {"encoding", "errors", "newline"}
# These change files without passing through the prelude, which then cannot discard the files that were read ahead.
_DIRECT_WRITE_NAMES = {"write_text", "write_bytes", "open", "rename", "unlink", "remove", "touch"}
MAX_QUOTED_LINE_CHARACTERS = 200


@dataclass(frozen=True)
class AdaptedCode:
    """The `source` that Monty runs for the model's `original_source`."""

    source: str
    original_source: str
    imported_modules: frozenset[str] = frozenset()
    writes_directly: bool = False
    original_line_numbers: Mapping[int, int] = field(default_factory=dict)  # empty if the lines are unchanged

    def describe_line(self, line_number: int) -> str:
        """Return the number and the text of the original line for `line_number` of `source`."""
        line_number = self.original_line_numbers.get(line_number, line_number)
        text = "".join(self.original_source.split("\n")[line_number - 1 : line_number])
        return f"On line {line_number}: {text.strip()[:MAX_QUOTED_LINE_CHARACTERS]}"


def read_module_source(name: str) -> str:
    """Return Sayso's implementation of a module that Monty lacks. Raise FileNotFoundError if there is none."""
    return get_resource_path(f"script_modules/{name}.py.txt").read_text("utf-8")


def build_prelude(tools: Iterable[Tool], code: AdaptedCode) -> str:
    """Return the code that runs before the model's, with a function for each of `tools`."""
    names = ["io", "prelude", *(["time-zones"] if "zoneinfo" in code.imported_modules else [])]
    definitions = list(map(read_module_source, names))
    for tool in tools:
        if tool.name == "read_file":
            definitions.append(
                "def read_file(path, *arguments, **keywords):\n"
                "    if arguments or keywords:\n"
                "        return _call('read_file', (path, *arguments), keywords)\n"
                "    return _read_text(path if isinstance(path, str) else _to_path_text(path))"
            )
        elif tool.name.isidentifier():
            caller = "_call" if tool.reads else "_call_tool"
            definitions.append(
                f"def {tool.name}(*arguments, **keywords):\n    return {caller}({tool.name!r}, arguments, keywords)"
            )
    return "\n".join(definitions)


def adapt_code(code: str, changing_tool_names: Container[str] = ()) -> AdaptedCode:
    """Rewrite `code` for Monty without executing it. Code that needs no change is kept verbatim.

    The value of a final call to one of `changing_tool_names` is not printed, because the card's outcome replaces it.
    """
    try:
        tree = ast.parse(code)
        normalized_code = ast.unparse(tree)
        nodes = list(ast.walk(tree))
        imported_modules = frozenset(name for node in nodes for name in _get_imported_modules(node))
        writes_directly = any(map(_is_direct_write, nodes))
        defined_function_names = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        tree = _CallRewriter(defined_function_names).visit(tree)
        match tree.body:
            case [*_, ast.Expr(ast.Call(ast.Name(name))) as statement] if name in changing_tool_names:
                tree.body.append(ast.copy_location(ast.Expr(ast.Constant(None)), statement))
        tree = UtcRewriter().visit(tree)
        if "zoneinfo" in imported_modules:
            tree = ZoneInfoRewriter().visit(tree)
        source = ast.unparse(tree)
        if source == normalized_code:
            return AdaptedCode(code, code, imported_modules, writes_directly)
        statement_pairs = zip(_list_statements(ast.parse(source)), _list_statements(tree), strict=True)
        line_numbers = {rewritten.lineno: original.lineno for rewritten, original in statement_pairs}
    except SyntaxError, ValueError, RecursionError, MemoryError:  # Monty reports any error itself
        return AdaptedCode(code, code)
    return AdaptedCode(source, code, imported_modules, writes_directly, line_numbers)


def _list_statements(tree: ast.AST) -> list[ast.stmt]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]


def _get_imported_modules(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name.partition(".")[0] for alias in node.names]
    return [node.module.partition(".")[0]] if isinstance(node, ast.ImportFrom) and node.module else []


def _is_direct_write(node: ast.AST) -> bool:
    match node:
        case ast.Attribute(ast.Name("os"), "replace") | ast.Call(ast.Attribute(attr="replace"), [_]):
            return True
        case ast.Attribute(attr=name) | ast.alias(name):
            return name in _DIRECT_WRITE_NAMES
    return False


class _CallRewriter(ast.NodeTransformer):
    def __init__(self, defined_function_names: set[str]) -> None:
        self._defined_function_names = defined_function_names  # calls to these names may target the code's own methods

    def visit_Call(self, call: ast.Call) -> ast.expr:
        self.generic_visit(call)
        match call.func:
            case ast.Attribute(ast.Name("re"), name) if name in _REGEX_FUNCTION_NAMES and call.args:
                if not isinstance(pattern := call.args[0], ast.Constant) or "$" in str(pattern.value):
                    call.args[0] = ast.Call(ast.Name("_pattern"), [pattern], [])
            case ast.Name("print") if any(keyword.arg == "file" for keyword in call.keywords):
                call.func = ast.Name("_print")
            case ast.Attribute(attr=name) if name in self._defined_function_names:
                pass
            case ast.Attribute(attr="read_text"):
                call.args = []
                call.keywords = []
            case ast.Attribute(attr="write_text"):
                call.args = call.args[:1]
                call.keywords = [keyword for keyword in call.keywords if keyword.arg not in _DECODING_KEYWORDS]
            case ast.Attribute(attr="open"):
                call.keywords = [keyword for keyword in call.keywords if keyword.arg not in _DECODING_KEYWORDS]
            case ast.Attribute(path, "expanduser") if not call.args:  # the host accepts paths with ~
                return path
            case ast.Attribute(ast.Name("Path") | ast.Attribute(attr="Path") as path_class, "home"):
                return ast.Call(path_class, [ast.Constant("~")], [])
        return call
