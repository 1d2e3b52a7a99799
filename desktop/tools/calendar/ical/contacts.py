"""Parsing of vCards."""

from collections.abc import Sequence

import vobject

from desktop.tools.calendar.events import IndexedResource
from desktop.tools.mail.extensions import AddressBookEntry


def index_contacts(texts: Sequence[str]) -> list[IndexedResource]:
    results = []
    for text in texts:
        try:
            results.append(IndexedResource(contact=_parse_contact(text)))
        except Exception as error:  # one malformed card must not hide the others
            results.append(IndexedResource(error=f"a contact: {' '.join(str(error).split())[:150]}"))
    return results


def _parse_contact(text: str) -> AddressBookEntry:
    card = vobject.readOne(text, ignoreUnreadable=True, allowQP=True)

    def read_values(name: str) -> list[str]:
        values = (line.value for line in card.contents.get(name, ()))
        texts = (" ".join(value) if isinstance(value, list) else str(value) for value in values)
        return [" ".join(text.split()).removeprefix("tel:").removeprefix("mailto:") for text in texts if text.strip()]

    names = read_values("fn") or read_values("n") or read_values("org") or [""]
    details = [value for name in ("nickname", "org", "title", "tel", "adr") for value in read_values(name)]
    return AddressBookEntry(names[0], tuple(read_values("email")), ", ".join(details))
