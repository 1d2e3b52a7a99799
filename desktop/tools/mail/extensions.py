"""The hooks through which a toolbox in a higher layer contributes to the results of the mail tools."""

from collections.abc import Sequence
from typing import NamedTuple

from desktop.agent.tool import Context
lazy from desktop.tools.documents.email.message import ParsedMessage


class AddressBookEntry(NamedTuple):
    name: str
    addresses: tuple[str, ...]  # may be empty
    details: str = ""  # one line, such as the organization and telephone numbers


class MailExtension:
    """A mixin for a `Toolbox`, found with `kit.find_toolboxes(MailExtension)`. Its methods may block."""

    def has_address_book(self) -> bool:
        """Return whether `find_contact` is useful without a mail account. This method must not block."""
        return False

    def search_address_book(self, context: Context, query: str) -> tuple[Sequence[AddressBookEntry], Sequence[str]]:
        """Return the entries that match `query`, and one warning for each address book that could not be read."""
        return (), ()

    def describe_message(self, context: Context, message: ParsedMessage) -> str:
        """Return text for `read_mail` to append to `message`, or "" if there is none."""
        return ""
