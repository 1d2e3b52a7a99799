"""The checkbox state of a pending approval request, recorded in the history so that a restart does not reset it."""

import hashlib
from collections.abc import Iterable, Set

from desktop.agent.approval.previews import ChangeListPreview
from desktop.agent.approval.requests import ApprovalItem
from desktop.agent.history import History, HistoryView
from desktop.agent.messages import TicksChanged

_ITEM_KEY = "item"


def load_ticks(history: HistoryView, item: ApprovalItem) -> tuple[bool, set[int]]:
    """Return whether `item` is unticked, and the indexes of its unticked rows."""
    keys = _load_unticked_keys(history, item)
    if not keys:
        return False, set()
    row_keys = _get_row_keys(item, range(len(item.preview.rows))) if isinstance(item.preview, ChangeListPreview) else []
    return _ITEM_KEY in keys, {index for index, key in enumerate(row_keys) if key in keys}


def record_ticks(history: History, item: ApprovalItem, is_unticked: bool, unticked_rows: Set[int]) -> None:
    """Append the difference between the given tick boxes of `item` and the recorded ones, if there is any."""
    recorded = _load_unticked_keys(history, item)
    current = set(_get_row_keys(item, unticked_rows))
    if is_unticked:
        current.add(_ITEM_KEY)
    if item.call_ids and current != recorded:
        history.add(
            TicksChanged(item.call_ids[0], tuple(sorted(current - recorded)), tuple(sorted(recorded - current)))
        )


def _load_unticked_keys(history: HistoryView, item: ApprovalItem) -> set[str]:
    keys: set[str] = set()
    for message in history.get_messages_since_reply():
        if isinstance(message, TicksChanged) and message.call_id in item.call_ids:
            keys.update(message.unticked)
            keys.difference_update(message.ticked)
    return keys


def _get_row_keys(item: ApprovalItem, indexes: Iterable[int]) -> list[str]:
    """Identify rows by content, because a plan that is prepared again may list them at other indexes."""
    rows = item.preview.rows if isinstance(item.preview, ChangeListPreview) else ()
    names = (ascii((rows[index].group, rows[index].text)) for index in indexes)
    return [hashlib.blake2b(name.encode(), digest_size=8).hexdigest() for name in names]
