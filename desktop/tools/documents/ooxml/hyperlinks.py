"""Updates the target of a hyperlink whose text is its own URL when that text is edited."""

import copy
import itertools
import re

from desktop.tools.documents.ooxml.package import Element, OfficePackage, get_attribute, get_relationships_part

_URL_PATTERN = re.compile(r"https?://[^\s@]+\.\S+|mailto:[^\s@:]+@[^\s@]+")


def get_implicit_scheme(target: str, text: str) -> str | None:
    """Return the scheme, possibly empty, that turns `text` into `target`, or None if `text` is not that URL."""
    schemes = ("", "mailto:", "https://", "http://")
    return next((scheme for scheme in schemes if (scheme + text).rstrip("/") == target.rstrip("/")), None)


def sync_link_target(package: OfficePackage, part: str, link: Element, *, old_text: str, new_text: str) -> None:
    """Point `link` at `new_text`, if `old_text` was its URL and `new_text` is also a URL."""
    relationships = package.get_xml(get_relationships_part(part))
    relationship_id = get_attribute(link, "id")
    relationship = next(
        (relationship for relationship in relationships if relationship.get("Id") == relationship_id), None
    )
    if (
        relationship is None
        or old_text == new_text
        or (scheme := get_implicit_scheme(relationship.get("Target"), old_text)) is None
    ):
        return
    target = new_text if "://" in new_text else scheme + new_text
    if not _URL_PATTERN.fullmatch(target):
        return
    if sum(get_attribute(other, "id") == relationship_id for other in link.getroottree().iter("{*}hyperlink")) > 1:
        # Other links share this relationship, so the edited link gets a copy.
        used_ids = {other.get("Id") for other in relationships}
        relationship = copy.copy(relationship)
        relationships.append(relationship)
        relationship.set("Id", next(name for number in itertools.count(1) if (name := f"rId{number}") not in used_ids))
        link.set(next(key for key in link.attrib if key.endswith("}id")), relationship.get("Id"))
    relationship.set("Target", target)
    link.attrib.pop("display", None)
    package.commit_part(get_relationships_part(part))
