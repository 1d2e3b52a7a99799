"""The tool interface. The gate calls `prepare`, requests approval of the plan if needed, and runs that same plan.

Any of a tool's functions may be async. A synchronous function runs on a worker thread, so it may block.
"""

import inspect
import json
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

lazy from pydantic_core import to_json  # several times faster than `json.dumps`

from desktop.agent.approval.policy import CALL, Effect
from desktop.agent.approval.previews import DetailsPreview, FormField, Preview
from desktop.agent.approval.requests import ApprovalHandler, deny_all
from desktop.agent.history import HistoryView
from desktop.agent.messages import Attachment, JsonObject, Link, ResultStatus, ToolSpec
from desktop.agent.schema import ToolSignature
from desktop.common.threads import call_async

MAX_RESULT_CHARACTERS = 40_000
_SUBCALL_SEPARATOR = "/subcall-"


class ToolError(Exception):
    """A failure that is reported to the model. The message should name the cause and the remedy."""

    status: ResultStatus = "failed"
    is_private = False  # set if the message quotes the user's data although the tool is not private


class AccessRefusedError(ToolError):
    """The target is forbidden regardless of approval, so the user is not asked."""

    status = "refused"


class ToolCancelledError(ToolError):
    """The user pressed Stop. The message says what had been done by then."""

    status = "stopped"


class DeniedError(ToolError):
    """The user denied a plan passed to `Context.request_approval`. The gate tells the model their reason."""

    status = "denied"


class DependencyPendingError(Exception):
    """This call depends on an earlier call in the reply, so the gate prepares it again after that has run."""


@dataclass(frozen=True)
class ToolOutput:
    """The value that a plan's `run` returns. The model receives `text` and `images`."""

    text: str
    summary: str = ""  # a few words for the collapsed card
    images: tuple[Attachment, ...] = ()
    links: tuple[Link, ...] = ()  # search results
    is_private: bool = False  # set if this output holds the user's data although the tool is not private
    value: object = None  # JSON-like data that a script receives in place of `text`
    notices: tuple[str, ...] = ()  # what `value` leaves out; the script's result passes them on to the model


async def _reject_approval_request(plan: Plan) -> ToolOutput:
    raise RuntimeError("context.request_approval is available only to a plan's `run`, not while a tool prepares.")


@dataclass(frozen=True)
class Context:
    """The state and callbacks that the gate provides to one tool call."""

    history: HistoryView = field(default_factory=HistoryView)
    call_id: str = ""
    # A longer result is truncated, so a tool that supports paging should stay below this limit.
    max_result_characters: int = MAX_RESULT_CHARACTERS
    pending_plans: tuple[Plan, ...] = ()  # from the same reply: prepared, but not yet run
    skipped_rows: frozenset[int] = frozenset()  # the rows of a change list that the user unticked
    stopped: threading.Event = field(default_factory=threading.Event)
    progress: Callable[..., None] = lambda status="", output="": None  # thread-safe
    ask_user: ApprovalHandler = deny_all  # for a question that is not an approval, such as a form
    # For a tool that learns its effect only by running: the gate approves, checks and runs this further plan.
    request_approval: Callable[[Plan], Awaitable[ToolOutput]] = _reject_approval_request
    is_allowed: Callable[[Effect], bool] = lambda effect: False  # it needs no approval; call this on the event loop
    is_script: bool = False  # a script made this call, so return the whole result, with no paging
    tools: Mapping[str, Tool] = field(default_factory=dict)  # the tools that are enabled in this step


@dataclass(frozen=True)
class Plan:
    """A prepared action: the `preview` that the user sees, the `effects` that the policy judges, and its `run`."""

    title: str
    preview: Preview
    run: Callable[[Context], ToolOutput | str | Awaitable[ToolOutput | str]]
    effects: tuple[Effect, ...] = ()
    check: Callable[[], Any] | None = None  # raises ToolError if the state has changed since the preview
    warning: str = ""  # describes what cannot be undone
    fields: tuple[FormField, ...] = ()  # the fields that the user can edit
    revise: Callable[[Mapping[str, str]], Plan | Awaitable[Plan]] | None = None  # builds a plan from edited fields
    replaced_plan: Plan | None = None  # one of `Context.pending_plans`, which this plan includes
    delay_seconds: float = 0  # the period after approval in which the user can still cancel
    # `run` changes state only through `Context.request_approval`. Later calls in the reply are prepared after it has
    # run, and it may run again after a restart until a change has been approved.
    stages_changes: bool = False


class _SchemaField:
    """The descriptor of `Tool.schema`. It also accepts a `ToolSignature`, whose schema is built when it is read."""

    def __get__(self, instance: Tool | None, owner: type) -> JsonObject:
        if instance is None:
            raise AttributeError("schema")  # tells `dataclass` that the field has no default
        source: JsonObject | ToolSignature = vars(instance)["schema"]
        return source.schema if isinstance(source, ToolSignature) else source

    def __set__(self, instance: Tool, source: JsonObject | ToolSignature) -> None:
        vars(instance)["schema"] = source


@dataclass(frozen=True)
class Tool:
    """A function that the model can call. Build one with `tool` or `planned`."""

    name: str
    description: str
    schema: _SchemaField = _SchemaField()
    # Must have no side effects, and must not contact a host that the model chose.
    prepare: Callable[[Context, JsonObject], Awaitable[Plan]]  # type: ignore[misc]  # `schema` has no default
    reads: bool = False  # its plans have no side effects, so adjacent read-only calls run concurrently
    is_private: bool = True  # its results are the user's own data
    load_on_demand: bool = False  # its definition may be omitted from the prompt until the model loads it
    is_scriptable: bool = False  # it is also a function in `run_python`

    @property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, self.schema)


def planned(
    function: Callable[..., Any], *, reads: bool = False, is_private: bool = True, load_on_demand: bool = False
) -> Tool:
    """Build a tool from `function(context, **arguments) -> Plan`, using its name, docstring and type hints."""
    signature = ToolSignature(function, skipped_parameter_count=1)

    async def prepare(context: Context, arguments: JsonObject) -> Plan:
        plan: Plan = await call_async(function, context, **_validate_arguments(signature, arguments))
        return plan

    return Tool(
        name=function.__name__,
        description=_get_description(function),
        schema=signature if load_on_demand else signature.schema,
        prepare=prepare,
        reads=reads,
        is_private=is_private,
        load_on_demand=load_on_demand,
    )


def tool(function: Callable[..., Any], *, pure: bool = False) -> Tool:
    """Build a tool from a plain function. Unless `pure` is true, each call needs approval of its arguments."""
    signature = ToolSignature(function)

    def build_plan(arguments: JsonObject) -> Plan:
        validated_arguments = _validate_arguments(signature, arguments)

        async def run(context: Context) -> str:
            return serialize_value(await call_async(function, **validated_arguments))

        return Plan(
            f"Run {function.__name__}",
            build_arguments_preview(arguments),
            run,
            effects=() if pure else (Effect(CALL, function.__name__),),
            warning="Sayso cannot undo this.",
            fields=build_argument_fields(arguments),
            revise=lambda values: build_plan(parse_edited_arguments(values)),
        )

    async def prepare(context: Context, arguments: JsonObject) -> Plan:
        return build_plan(arguments)

    return Tool(
        name=function.__name__,
        description=_get_description(function),
        schema=signature.schema,
        prepare=prepare,
        reads=pure,
        is_private=not pure,
    )


def make_scriptable(tools: Iterable[Tool]) -> list[Tool]:
    """Return copies of `tools` that are also functions in `run_python`."""
    # Without `schema`, `replace` would read the field and so build each deferred schema.
    return [replace(original, schema=vars(original)["schema"], is_scriptable=True) for original in tools]


def build_schemas(tools: Iterable[Tool]) -> None:
    """Build the schemas that `planned` deferred, and raise if a signature is invalid. This blocks."""
    for deferred_tool in tools:
        _ = deferred_tool.schema


def build_subcall_id(call_id: str, number: int) -> str:
    """Return an id for one of the irreversible actions of a script, each of which must run at most once."""
    return f"{call_id}{_SUBCALL_SEPARATOR}{number}"


def get_parent_call_id(call_id: str) -> str:
    """Return the id of the model's call, given that id or one from `build_subcall_id`."""
    return call_id.partition(_SUBCALL_SEPARATOR)[0]


def serialize_value(value: object) -> str:
    """Return a string unchanged, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def build_arguments_preview(arguments: JsonObject) -> DetailsPreview:
    return DetailsPreview(tuple((name, serialize_value(value)) for name, value in arguments.items()))


def build_argument_fields(arguments: JsonObject) -> tuple[FormField, ...]:
    """Return one form field in which the user can edit `arguments` as JSON."""
    return (FormField("arguments", "Arguments (JSON)", to_json(arguments, indent=2).decode(), "text"),)


def parse_edited_arguments(values: Mapping[str, str]) -> JsonObject:
    """Parse the field from `build_argument_fields`, or raise `ToolError`."""
    try:
        arguments = json.loads(values["arguments"])
    except ValueError as error:
        raise ToolError(f"The arguments are not valid JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise ToolError('The arguments must be a JSON object, such as {"name": "value"}.')
    return arguments


def _validate_arguments(signature: ToolSignature, arguments: JsonObject) -> JsonObject:
    try:
        return signature.validate_arguments(arguments)
    except ValueError as error:
        raise ToolError(f"Bad arguments: {error}. Call it again as its schema says.") from None


def _get_description(function: Callable[..., Any]) -> str:
    return " ".join((inspect.getdoc(function) or "").split())
