"""The composition root of the mail tools, which is imported on first use."""

import json
from typing import Any

from desktop.agent.tool import ToolError
from desktop.tools.mail.accounts.registry import AccountRegistry
from desktop.tools.mail.mailbox import undo
from desktop.tools.mail.mailbox.message_ids import MailIdRegistry
from desktop.tools.mail.mailbox.organizer import MailOrganizer
from desktop.tools.mail.sending.composer import MailComposer
from desktop.tools.mail.sending.outbox import Outbox
from desktop.tools.toolbox import Kit


class MailService:
    """Creates and owns the objects that the mail tools share."""

    def __init__(self, kit: Kit) -> None:
        self.accounts = AccountRegistry(kit.settings, kit.secret_store)
        self.id_registry = MailIdRegistry(kit.data_directory, self.accounts)
        self.organizer = MailOrganizer(kit.journal, self.accounts, self.id_registry)
        self.outbox = Outbox(kit.journal, self.accounts, kit.data_directory / "unfiled")
        self.composer = MailComposer(kit, self.accounts, self.id_registry, outbox=self.outbox)
        self._running_undos: dict[str, object] = {}  # keyed by the JSON of the steps

    def undo_mailbox_steps(self, steps: list[Any]) -> tuple[list[Any], list[str]]:
        """Undo `steps`, and refuse a concurrent undo of the same steps.

        No journal lock is held, and two undos would duplicate messages on a server that moves by copying.
        """
        key = json.dumps(steps)
        token = object()
        if self._running_undos.setdefault(key, token) is not token:
            raise ToolError("This is already being undone. Wait for the mail server to answer.")
        try:
            return undo.undo_mailbox_changes(self.accounts, steps)
        finally:
            del self._running_undos[key]

    def close(self) -> None:
        self.accounts.close()
        self.id_registry.database.close()
