"""Plans for read-only tools, which need approval for paths outside the granted directories."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import NoReturn

from desktop.agent.approval.previews import DetailsPreview
from desktop.agent.tool import Context, Plan, ToolError, ToolOutput
from desktop.tools.disk.paths import Paths


def read_plan(
    paths: Paths, targets: Sequence[str], run: Callable[[Context], ToolOutput | str | Awaitable[ToolOutput]]
) -> Plan:
    """Return a plan that calls `run` once read access to the resolved paths in `targets` is granted."""
    effects = tuple(map(paths.get_read_effect, targets))

    def check() -> None:
        for target, effect in zip(targets, effects, strict=True):
            paths.check_not_symlinked(target)
            if paths.get_read_effect(target).always_ask and not effect.always_ask:
                raise ToolError(f"{paths.show(target)} changed after it was shown. Ask for it again.")

    has_secret_target = any(effect.always_ask for effect in effects)
    return Plan(
        f"Read {paths.show(targets[0])}" if len(targets) == 1 else f"Read {len(targets)} places",
        DetailsPreview(tuple(("Path", target) for target in targets)),
        run,
        effects=effects,
        check=check,
        warning="This may hold passwords or keys, and would go to your model provider." if has_secret_target else "",
    )


def create_failing_read_plan(paths: Paths, target: str, error: ToolError) -> Plan:
    """Return a plan that raises `error` only after read access to `target` is approved.

    The message can disclose file contents.
    """
    return read_plan(paths, [target], partial(raise_error, error))


def raise_error(error: ToolError, context: Context) -> NoReturn:
    """Raise `error`. With `error` bound, this is the `run` of a plan that defers the error until approval."""
    raise error
