"""Emulates `zoneinfo` in Monty, which has only fixed offsets. `time-zones.py.txt` has the sandbox's side of it."""

import ast
import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from desktop.agent.tool import ToolError

# The position and keyword of the zone argument, for each method that converts an instant to a zone.
_CONVERSION_POSITIONS = {"astimezone": 0, "now": 0, "fromtimestamp": 1}


def get_zone_offset(key: str, moment: datetime.datetime) -> tuple[int, str]:
    """Return the UTC offset in seconds and the abbreviation of zone `key`. A naive `moment` is wall time there."""
    try:
        zone = ZoneInfo(key)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise ToolError(f"There is no time zone {key!r}. Give an IANA name such as Europe/Berlin.") from None
    moment = moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)
    return int((moment.utcoffset() or datetime.timedelta()).total_seconds()), moment.tzname() or key


class UtcRewriter(ast.NodeTransformer):
    """Replaces `datetime.UTC`, which Monty lacks, with `timezone.utc`."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        if node.attr == "UTC" and isinstance(node.value, ast.Name) and node.value.id in ("datetime", "dt"):
            return ast.Attribute(ast.Attribute(node.value, "timezone"), "utc")
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        utc_names = [alias.asname or alias.name for alias in node.names if alias.name == "UTC"]
        if node.module != "datetime" or not utc_names:
            return [node]
        node.names = [*(alias for alias in node.names if alias.name != "UTC"), ast.alias("timezone", "_timezone")]
        return [node, *(ast.copy_location(ast.parse(f"{name} = _timezone.utc").body[0], node) for name in utc_names)]


class ZoneInfoRewriter(ast.NodeTransformer):
    """Routes each expression that can take a `ZoneInfo` or move a datetime across a DST change to the prelude."""

    def visit_Call(self, call: ast.Call) -> ast.expr:
        self.generic_visit(call)
        method_name = call.func.attr if isinstance(call.func, ast.Attribute) else ""
        if method_name in _CONVERSION_POSITIONS:
            return _route_zone_argument(call, "_convert_to_zone", _CONVERSION_POSITIONS[method_name], "tz")
        if method_name == "combine" or any(keyword.arg == "tzinfo" for keyword in call.keywords):
            return _route_zone_argument(call, "_attach_zone", 2 if method_name == "combine" else None, "tzinfo")
        return _build_refresh_call(call) if method_name == "replace" and call.keywords else call

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        return _build_refresh_call(node) if isinstance(node.op, ast.Add | ast.Sub) else node

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        self.generic_visit(node)
        if not (isinstance(node.op, ast.Add | ast.Sub) and isinstance(node.target, ast.Name)):
            return [node]
        return [node, ast.copy_location(ast.Assign([node.target], _build_refresh_call(node.target)), node)]


def _build_refresh_call(value: ast.expr) -> ast.expr:
    return ast.Call(ast.Name("_refresh_offset"), [value], [])


def _route_zone_argument(call: ast.Call, function_name: str, position: int | None, keyword_name: str) -> ast.expr:
    """Rewrite `f(zone)` to `function_name(lambda _zone: f(_zone), zone)`."""
    parameter = ast.Name("_zone")
    if position is not None and position < len(call.args):
        zone, call.args[position] = call.args[position], parameter
    elif keyword := next((keyword for keyword in call.keywords if keyword.arg == keyword_name), None):
        zone, keyword.value = keyword.value, parameter
    else:
        return call
    return ast.Call(ast.Name(function_name), [ast.Lambda(ast.arguments(args=[ast.arg("_zone")]), call), zone], [])
