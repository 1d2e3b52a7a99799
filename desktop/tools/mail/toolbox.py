"""The mail tools: search, read, organize, save attachments, draft and send."""

import asyncio
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

from desktop.agent.approval.previews import DetailsPreview
from desktop.agent.history import History, HistoryView
from desktop.agent.messages import ContextMessage, ToolResult, UserMessage, UserNotice
from desktop.agent.tool import Context, Plan, Tool, ToolError, ToolOutput, make_scriptable, planned
from desktop.common.threads import run_in_thread
from desktop.tools.mail.extensions import MailExtension
from desktop.tools.mail.secret_kind import MailSecretKind
from desktop.tools.mail.settings import MAIL_SECTION
from desktop.tools.toolbox import DiagnosticResult, Kit, Toolbox
lazy from desktop.tools.mail.accounts.registry import AccountClient
lazy from desktop.tools.mail.contacts import find_contacts
lazy from desktop.tools.mail.mailbox.attachments import plan_attachment_saves
lazy from desktop.tools.mail.mailbox.export import plan_mail_export
lazy from desktop.tools.mail.mailbox.read import read_message
lazy from desktop.tools.mail.mailbox.search import MailSearch
lazy from desktop.tools.mail.sending.composer import ComposeRequest
lazy from desktop.tools.mail.sending.stored_drafts import plan_draft_send
lazy from desktop.tools.mail.sending.unsubscribe import plan_unsubscribe
lazy from desktop.tools.mail.service import MailService

OrganizeAction = Literal["archive", "trash", "move", "mark_read", "mark_unread", "flag", "unflag"]

SEND_MAIL_DESCRIPTION = (
    "Send a mail. body: text or simple Markdown. attachments: paths.\n"
    "reply_to_id threads and quotes, and fills an empty to or subject.\n"
    "forward_id adds that mail and its attachments. For many mails, make all the calls at once."
)
SAVE_DRAFT_DESCRIPTION = "Like send_mail, but only save it in Drafts."
_ADD_ACCOUNT_TOPIC = "add mail account"
_MAIL_WORD_PATTERN = re.compile(
    r"(?<![@.])\b(?:e-?|g)?mails?\b(?![@.]\w)"
    r"|\b(?:inbox|posteingang|postfach|courriel|correo)|почт|メール|邮件|메일",
    re.I,
)


@dataclass(frozen=True)
class AttachmentSave:
    id: str
    name: str
    to: str


class MailToolbox(Toolbox):
    settings_sections = (MAIL_SECTION,)
    secret_kinds = (MailSecretKind(),)
    optional_tool_names = (
        "search_mail",
        "read_mail",
        "organize_mail",
        "send_mail",
        "save_draft",
        "save_attachments",
        "save_mail",
        "find_contact",
        "send_draft",
        "unsubscribe",
    )

    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        self._service: MailService | None = None
        self._lock = threading.Lock()
        kit.journal.undo_handlers["mailbox"] = lambda steps: self.service.undo_mailbox_steps(steps)
        kit.journal.undo_handlers["draft"] = lambda steps: self.service.outbox.undo_drafts(steps)
        kit.journal.remote_kinds |= {"mailbox", "draft"}

    @property
    def service(self) -> MailService:
        """The MailService, created on first use. Creation blocks, so do not use this on the UI thread."""
        with self._lock:
            self._service = self._service or MailService(self.kit)
            return self._service

    def tools(self) -> Sequence[Tool]:
        if self.kit.settings.current.get_section(MAIL_SECTION):
            return self._tools
        if any(extension.has_address_book() for extension in self.kit.find_toolboxes(MailExtension)):
            return [tool for tool in self._tools if tool.name == "find_contact"]
        return ()

    @cached_property
    def _tools(self) -> list[Tool]:
        tools = [
            planned(self.search_mail, reads=True),
            planned(self.read_mail, reads=True),
            planned(self.organize_mail),
            planned(self._create_compose_tool("send_mail", SEND_MAIL_DESCRIPTION, should_send=True)),
            planned(
                self._create_compose_tool("save_draft", SAVE_DRAFT_DESCRIPTION, should_send=False), load_on_demand=True
            ),
            planned(self.save_attachments, load_on_demand=True),
            planned(self.save_mail, load_on_demand=True),
            planned(self.send_draft, load_on_demand=True),
            planned(self.unsubscribe, load_on_demand=True),
            planned(self.find_contact, reads=True, load_on_demand=True),
        ]
        return make_scriptable(tools)

    def get_instructions(self) -> str:
        has_accounts = bool(self.kit.settings.current.get_section(MAIL_SECTION))
        return "" if has_accounts else "Mail needs an account: add one in Settings, under Mail."

    async def before_turn(self, history: History) -> None:
        has_accounts = bool(self.kit.settings.current.get_section(MAIL_SECTION))
        if not has_accounts:
            _offer_account_setup(history)
        results = (message for message in history.messages if isinstance(message, ToolResult))
        if has_accounts and any(result.status == "interrupted" for result in results):
            for context_message, notice in await run_in_thread(
                lambda: self.service.outbox.recover_interrupted_sends(history)
            ):
                history.add(notice)
                history.add(context_message)

    async def get_context_notes(self, history: HistoryView) -> Sequence[ContextMessage]:
        if not (accounts := self.kit.settings.current.get_section(MAIL_SECTION)):
            return ()
        account_list = ", ".join(
            f"{name} ({account.address or account.username}){' with automatic signature' if account.signature else ''}"
            for name, account in accounts.items()
        )
        return [ContextMessage(f"The user's mail accounts: {account_list}.", topic="mail accounts")]

    async def run_diagnostics(self) -> Sequence[DiagnosticResult]:
        def diagnose_account(account: AccountClient) -> DiagnosticResult:
            try:
                return DiagnosticResult(f"Mail {account.name}", True, account.check_login())
            except ToolError as error:
                return DiagnosticResult(f"Mail {account.name}", False, str(error))

        if not self.kit.settings.current.get_section(MAIL_SECTION):
            return []
        accounts = await run_in_thread(lambda: self.service.accounts.list_accounts())
        return await asyncio.gather(*(run_in_thread(diagnose_account, account) for account in accounts))

    async def close(self) -> None:
        if self._service:
            await run_in_thread(self._service.close)

    def search_mail(
        self,
        context: Context,
        query: str = "",
        folder: str = "",
        account: str = "",
        offset: int = 0,
        limit: int = 0,
        count_by: Literal["", "sender", "domain", "list"] = "",
    ) -> Plan:
        """Find mail, newest first. query: words, "phrases", OR, -not, from: to: subject: after:2026-01-31 before:
        is:unread|flagged|list|needs-reply|awaiting-reply has:attachment filename:.
        folder: INBOX by default, or "all". limit: up to 200."""
        search = MailSearch(
            self.service.accounts, self.service.id_registry, context, query=query, folder=folder, account=account
        )
        if count_by:
            return _create_read_plan(
                "Count mail", "Query", query, run=lambda _: search.count_hits(count_by, offset, limit)
            )
        return _create_read_plan("Search mail", "Query", query, run=lambda _: search.fetch_page(offset, limit))

    def read_mail(
        self,
        context: Context,
        id: str,
        thread: bool = False,
        quoted: bool = False,
        attachment: str = "",
        offset: int = 0,
    ) -> Plan:
        """Read a mail, its whole thread, or an attachment by name (from offset). quoted unfolds quoted text."""
        id_registry = self.service.id_registry
        return _create_read_plan(
            "Read mail",
            "Id",
            id,
            run=lambda context: read_message(
                id_registry,
                context,
                id,
                thread=thread,
                quoted=quoted,
                attachment=attachment,
                offset=offset,
                extensions=self.kit.find_toolboxes(MailExtension),
            ),
        )

    def organize_mail(
        self,
        context: Context,
        action: OrganizeAction,
        ids: Sequence[str] = (),
        query: str = "",
        folder: str = "",
        account: str = "",
    ) -> Plan:
        """File or flag mails by ids, or all for a search_mail query (INBOX, or in:). folder: move's target."""
        if not query.strip():
            return self.service.organizer.plan_action(context, ids, action=action, folder=folder)
        if ids:
            raise ToolError("Give ids or query, not both.")
        if folder and action != "move":
            raise ToolError(f"folder is only the target of a move. To {action} mail there, add in:{folder} to query.")
        return self.service.organizer.plan_query_action(context, query, action=action, folder=folder, account=account)

    def save_attachments(self, context: Context, saves: list[AttachmentSave]) -> Plan:
        """Save attachments from many mails. to: a new file's path, or a folder ending in /."""
        return plan_attachment_saves(
            self.kit, self.service.id_registry, context, saves=[(save.id, save.name, save.to) for save in saves]
        )

    def send_draft(self, context: Context, id: str) -> Plan:
        """Send a mail from Drafts as it is."""
        return plan_draft_send(self.service.composer, self.service.organizer, context, id)

    def unsubscribe(self, context: Context, ids: list[str]) -> Plan:
        """Unsubscribe from the lists that sent these mails. One id for each list is enough."""
        return plan_unsubscribe(self.service.id_registry, self.service.outbox, context, ids)

    def find_contact(self, context: Context, query: str) -> Plan:
        """Find a person's mail address by name."""
        run = partial(
            find_contacts, self.service.accounts.list_accounts(), self.kit.find_toolboxes(MailExtension), query
        )
        return _create_read_plan("Find a contact", "Name", query, run=run)

    def save_mail(self, context: Context, id: str, path: str) -> Plan:
        """Save a mail as an .eml, .pdf or .txt file."""
        return plan_mail_export(self.kit.files, self.service.id_registry, context, id, path)

    def _create_compose_tool(self, name: str, description: str, *, should_send: bool) -> Callable[..., Plan]:
        """Return the tool function for `send_mail` or `save_draft`, which have the same parameters."""

        def compose(
            context: Context,
            to: list[str],
            subject: str,
            body: str,
            cc: Sequence[str] = (),
            bcc: Sequence[str] = (),
            attachments: Sequence[str] = (),
            reply_to_id: str = "",
            forward_id: str = "",
            account: str = "",
        ) -> Plan:
            request = ComposeRequest(
                to=to,
                subject=subject,
                body=body,
                cc=cc,
                bcc=bcc,
                attachments=attachments,
                reply_to_id=reply_to_id,
                forward_id=forward_id,
                account=account,
            )
            return self.service.composer.plan_message(context, request, should_send=should_send)

        compose.__name__ = name
        compose.__doc__ = description
        return compose


def _offer_account_setup(history: History) -> None:
    """Add a notice with a button that opens the Mail page, the first time that the user mentions mail in a chat."""
    request = history.find_last(UserMessage)
    was_offered = any(isinstance(item, UserNotice) and item.topic == _ADD_ACCOUNT_TOPIC for item in history.messages)
    if request and request.origin == "user" and not was_offered and _MAIL_WORD_PATTERN.search(request.text[:2_000]):
        history.add(UserNotice("No mail account is set up yet.", remedy="mail", topic=_ADD_ACCOUNT_TOPIC))


def _create_read_plan(title: str, label: str, value: str, run: Callable[[Context], ToolOutput]) -> Plan:
    return Plan(title, DetailsPreview(((label, value),)), run)
