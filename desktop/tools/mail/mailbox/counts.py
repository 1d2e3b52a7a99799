"""Counts of search hits by sender, domain or mailing list."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from desktop.tools.documents.email.headers import MailHeaders
from desktop.tools.mail.mailbox.search_results import truncate_with_ellipsis

type CountKey = Literal["sender", "domain", "list"]


class HeaderHit(NamedTuple):
    """A search hit with its main headers, and no snippet."""

    mail_id: str
    headers: MailHeaders
    is_unread: bool

    def to_script_value(self) -> dict[str, object]:
        date = self.headers.date
        return {
            "id": self.mail_id,
            **{name: self.headers.get_decoded(name) for name in ("from", "to", "subject")},
            "date": date.isoformat() if date else None,
            "is_list": self.headers.is_list,
            "is_unread": self.is_unread,
        }


@dataclass
class HitGroup:
    """The hits that share one sender, domain or list."""

    label: str
    latest_id: str
    count: int = 0
    unread_count: int = 0
    is_list: bool = False

    def format_line(self) -> str:
        label = truncate_with_ellipsis(self.label, 100) + (" [list]" if self.is_list else "")
        return f"id={self.latest_id} | {label} | {self.count:,} ({self.unread_count:,} unread)"


def group_hits(hits: Iterable[HeaderHit], count_key: CountKey) -> list[HitGroup]:
    """Group `hits`, which are ordered newest first, and return the largest group first."""
    groups: dict[str, HitGroup] = {}
    for hit in hits:
        key, label = get_group_key(hit.headers, count_key)
        group = groups.setdefault(key, HitGroup(label, hit.mail_id))
        group.count += 1
        group.unread_count += hit.is_unread
        group.is_list |= hit.headers.is_list
    return sorted(groups.values(), key=lambda group: -group.count)


def get_group_key(headers: MailHeaders, count_key: CountKey) -> tuple[str, str]:
    """Return the key and the label of a message's group. List mail without a List-Id is grouped by its sender."""
    if count_key == "list" and not headers.is_list:
        return "", "(not from a list)"
    if count_key == "list" and (list_id := headers.get_decoded("list-id")):
        identifier = match[1] if (match := re.search(r"<([^<>]+)>", list_id)) else list_id
        return identifier.lower(), f"{list_id} from {headers.get_decoded('from')}"
    name, address = next(iter(headers.get_addresses("from")), ("", headers.get_decoded("from") or "(no sender)"))
    if count_key == "domain":
        domain = address.rpartition("@")[2].lower()
        return domain, domain
    return address.lower(), f"{name} <{address}>" if name else address
