"""The data that a trigger check reads and returns."""

from collections.abc import Set
from dataclasses import dataclass, field

MAX_ITEMS_PER_RUN = 1_000  # further items stay unseen, so they fire the next run


@dataclass(frozen=True)
class TriggerState:
    """The progress of one trigger. It is stored in the same transaction as the run that handles its items."""

    started_at: float  # an item from before this timestamp never fires the trigger
    has_baseline: bool = False  # the items that existed at `started_at` are recorded as seen
    last_action_id: int = 0  # the latest journal action whose output is recorded as seen
    cursors: dict[str, list[int]] = field(default_factory=dict)  # by mail folder: UIDVALIDITY and highest checked UID


@dataclass(frozen=True)
class TriggerCheck:
    """The result of one check. An item is seen if any of its keys is stored."""

    previous_state: TriggerState
    state: TriggerState
    items: tuple[str, ...] = ()  # paths or mail ids; a stranger may have chosen a path, so it is untrusted
    added_keys: Set[str] = frozenset()
    removed_keys: Set[str] = frozenset()
    has_unsettled_files: bool = False  # a file changed too recently, so the check must be repeated shortly
    error_message: str = ""  # set if some accounts could not be checked

    @property
    def has_changes(self) -> bool:
        return bool(self.added_keys or self.removed_keys) or self.state != self.previous_state
