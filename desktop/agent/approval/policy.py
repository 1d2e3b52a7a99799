"""The approval rules, as pure functions of a plan's effects, the user's grants and the chat's taint state.

A forbidden action never becomes an effect: `tools/disk/paths.py` refuses a protected path before anything is read, and
the web tool refuses a private address when it connects.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from desktop.agent.approval.requests import ApprovalScope

_STANDING_SCOPES: tuple[ApprovalScope, ...] = ("chat", "always")
# Matches a dotted host name, an IPv4 address, or a name with a port. A bare word or number must not match, because
# `https://router` and `https://10.5` would reach the LAN.
_HOST_PATTERN = re.compile(r"(([\w-]+\.)+[^\W\d][\w-]+|\d+(\.\d+){3}|[^\W\d][\w-]*(?=:\d))(:\d+)?([/?#]|$)")


@dataclass(frozen=True)
class Grant:
    """A standing permission for effects of one kind on `target`."""

    kind: str  # the name of an EffectKind
    target: str = ""  # empty matches every target, except for kinds whose targets are paths
    label: str = ""  # shown to the user, such as "read ~/Documents"


@dataclass(frozen=True)
class EffectKind:
    """The traits by which the policy judges an effect. A capability declares the kinds that its tools have."""

    name: str  # stored in grants, so it must never change
    reads_private_data: bool = False
    changes_state: bool = False  # running it twice could do harm; also true where the effect is unknown
    leaves_machine: bool = False
    is_undoable: bool = False
    is_grantable: bool = False  # a standing grant can cover it
    grant_scopes: tuple[ApprovalScope, ...] = ()  # the scopes that an approval request may offer for it
    targets_path: bool = False  # the target is a resolved path, and a grant covers a directory tree
    implied_by: tuple[str, ...] = ()  # names of other kinds whose grants cover it too
    is_target_allowed: Callable[[str, Sequence[Grant], TaintState], bool] | None = None  # a further rule that allows it


WRITE = EffectKind(
    "write", changes_state=True, is_undoable=True, is_grantable=True, grant_scopes=("chat", "always"), targets_path=True
)
READ = EffectKind(
    "read",
    reads_private_data=True,
    is_grantable=True,
    grant_scopes=("chat", "always"),
    targets_path=True,
    implied_by=(WRITE.name,),
)
CALL = EffectKind("call", changes_state=True)  # a plain function, whose effect is unknown


@dataclass(frozen=True)
class Effect:
    """One thing that a plan does to `target`, such as writing a file."""

    kind: EffectKind
    target: str = ""
    offered_grant: Grant | None = None  # the standing grant that the approval request may offer
    always_ask: bool = False  # needs approval despite any grant, as for a secret file or an executable


@dataclass(frozen=True)
class TaintState:
    """The facts about a chat's content that decide whether a network request could leak private data."""

    has_private_data: bool = False  # files, mail, attachments, notes or MCP results have reached the model
    user_text: str = ""  # the text of all messages that the user typed
    search_result_urls: frozenset[str] = frozenset()
    schedule_text: str = ""  # a model may have written these prompts, but the user approved their text

    def is_user_provided_url(self, url: str) -> bool:
        """Return whether the user typed or scheduled `url`, with or without a scheme. A bare word does not count."""
        words = re.findall(r"""[^\s<>"]+""", f"{self.user_text}\n{self.schedule_text}")
        candidates = {candidate for word in words for candidate in (word, word.lstrip("([`'").rstrip(".,;:!?)]`'"))}
        candidates |= {
            f"{scheme}://{candidate}"
            for candidate in candidates
            if _HOST_PATTERN.match(candidate)
            for scheme in ("http", "https")
        }
        return url.removesuffix("/") in {candidate.removesuffix("/") for candidate in candidates}


def get_effects_needing_approval(
    effects: Iterable[Effect], grants: Sequence[Grant], taint_state: TaintState
) -> list[Effect]:
    """Return the `effects` that need the user's approval. If there are none, the plan may run."""
    return [effect for effect in effects if not _is_effect_allowed(effect, grants, taint_state)]


def get_grant_options(effects: Sequence[Effect]) -> tuple[tuple[ApprovalScope, ...], tuple[Grant, ...]]:
    """Return the scopes to offer for `effects`, default first, and the grants that a standing scope adds."""
    grantable_effects = [
        effect for effect in effects if effect.offered_grant and not effect.always_ask and effect.kind.grant_scopes
    ]
    if not grantable_effects:
        return ("once",), ()
    grants = tuple(dict.fromkeys(effect.offered_grant for effect in grantable_effects if effect.offered_grant))
    kinds = {effect.kind for effect in grantable_effects}
    scopes = tuple(scope for scope in _STANDING_SCOPES if all(scope in kind.grant_scopes for kind in kinds))
    # Only a request that does nothing but read locally may default to a standing grant.
    is_read_only = not any(effect.kind.changes_state or effect.kind.leaves_machine for effect in effects)
    if not is_read_only:
        scopes = ("once", *scopes)
    return scopes, grants


def is_within_directory(path: str, directory: str) -> bool:
    """Return whether the resolved `path` is `directory` or is below it. `/a/bc` is not within `/a/b`."""
    path = os.path.normcase(path)
    directory = os.path.normcase(directory)
    return path == directory or path.startswith(directory.rstrip(os.sep) + os.sep)


def is_within_any(path: str, directories: Iterable[str]) -> bool:
    return any(is_within_directory(path, directory) for directory in directories)


def _is_effect_allowed(effect: Effect, grants: Sequence[Grant], taint_state: TaintState) -> bool:
    if effect.always_ask:
        return False
    kind = effect.kind
    if kind.leaves_machine and not (kind.changes_state or kind.reads_private_data) and not taint_state.has_private_data:
        return True
    if kind.is_target_allowed and kind.is_target_allowed(effect.target, grants, taint_state):
        return True
    return kind.is_grantable and any(_is_covered_by_grant(grant, effect) for grant in grants)


def _is_covered_by_grant(grant: Grant, effect: Effect) -> bool:
    if grant.kind != effect.kind.name and grant.kind not in effect.kind.implied_by:
        return False
    if effect.kind.targets_path:
        return bool(grant.target) and is_within_directory(effect.target, grant.target)
    return grant.target in ("", effect.target)
