"""The `unsubscribe` tool: one-click requests (RFC 8058) and unsubscribe mails (RFC 2369) for many lists at once."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from urllib.parse import parse_qsl, unquote

from desktop.agent.approval.policy import Effect, TaintState
from desktop.agent.approval.previews import ChangeListPreview, ChangeRow, DetailsPreview, MailPreview
from desktop.agent.tool import Context, Plan, ToolError, ToolOutput
from desktop.common.formatting import format_count
from desktop.common.threads import run_in_thread
from desktop.tools.documents.email.headers import MailHeaders
from desktop.tools.mail import effects
from desktop.tools.mail.accounts.registry import AccountClient
from desktop.tools.mail.mailbox.counts import get_group_key
from desktop.tools.mail.mailbox.message_ids import MailIdRegistry
from desktop.tools.mail.mailbox.search_results import truncate_with_ellipsis
from desktop.tools.mail.sending.composer import get_sender
from desktop.tools.mail.sending.outbox import Outbox
from desktop.tools.mail.sending.outgoing_message import MailAddress, OutgoingMessage, validate_single_line
from desktop.tools.web.addresses import AddressGuard, get_hostname, normalize_url, reject_local_hostname
from desktop.tools.web.http_client import post_form

MAX_MAIL_IDS = 1_000
MAX_CONCURRENT_REQUESTS = 8
_FETCH_ITEMS = "BODY.PEEK[HEADER.FIELDS (FROM DATE LIST-ID LIST-UNSUBSCRIBE LIST-UNSUBSCRIBE-POST)]"


@dataclass(frozen=True)
class UnsubscribeRequest:
    """How to leave one list: by `one_click_url`, else by `message`. With neither, the user must open `link`."""

    account: AccountClient
    label: str
    link: str = ""
    one_click_url: str = ""
    is_url_typed: bool = False  # the user typed `one_click_url`, so it may be a local address
    message: OutgoingMessage | None = None

    def build_row(self) -> ChangeRow:
        if not (message := self.message):
            group = "By a web request"
            return ChangeRow(self.label, get_hostname(self.one_click_url), detail=self.one_click_url, group=group)
        address = message.to[0].address
        preview = MailPreview(str(message.sender), (address,), message.subject, message.body)
        return ChangeRow(self.label, address, group="By mail", mail=preview)

    def describe_manual_step(self) -> str:
        if self.link:
            return f"The user can unsubscribe at {self.link}"
        return "Its header offers no usable way to unsubscribe. The mail's text may have a link."


def plan_unsubscribe(id_registry: MailIdRegistry, outbox: Outbox, context: Context, mail_ids: Sequence[str]) -> Plan:
    """Plan one request for each list among `mail_ids`. Planning contacts only the mail server."""
    if not 0 < len(mail_ids) <= MAX_MAIL_IDS:
        raise ToolError(f"Give between 1 and {MAX_MAIL_IDS:,} ids from search_mail. One mail of each list is enough.")
    all_requests = _load_requests(id_registry, mail_ids, context.history.get_taint_state())
    requests = [request for request in all_requests if request.one_click_url or request.message]
    manual_lines = [
        f"{request.label}: NOT unsubscribed. {request.describe_manual_step()}"
        for request in all_requests
        if request not in requests
    ]
    if not requests:
        text = "\n".join(manual_lines)
        return Plan("Find how to unsubscribe", DetailsPreview((("Result", text),)), lambda _: ToolOutput(text))
    requests.sort(key=lambda request: bool(request.message))

    async def run(context: Context) -> ToolOutput:
        selected_requests = [request for index, request in enumerate(requests) if index not in context.skipped_rows]
        task = asyncio.ensure_future(_run_requests(selected_requests, outbox, context))
        try:
            outcomes = await asyncio.shield(task)
        except asyncio.CancelledError:  # requests that have started may have left, so report each outcome
            outcomes = await task
        summary = f"{sum(is_sent for is_sent, _ in outcomes)} of {format_count(len(outcomes), 'request')} sent"
        lines = [f"{request.label}: {text}" for request, (_, text) in zip(selected_requests, outcomes, strict=True)]
        return ToolOutput("\n".join([f"{summary}. A sender may take days to stop.", *lines, *manual_lines]), summary)

    def check() -> None:
        for account in {request.account.name: request.account for request in requests}.values():
            if account not in outbox.accounts.list_accounts():
                raise ToolError(f"The settings of {account.name} changed after the requests were shown.")

    summary = format_count(len(requests), "request")
    if manual_lines:
        summary += f"; {format_count(len(manual_lines), 'other sender')} must be left by hand"
    return Plan(
        f"Unsubscribe from {format_count(len(requests), 'sender')}",
        ChangeListPreview(summary, tuple(request.build_row() for request in requests)),
        run,
        effects=tuple(Effect(effects.SEND, name) for name in dict.fromkeys(item.account.name for item in requests)),
        check=check,
        warning="An unsubscription cannot be taken back. It tells the sender that your address is read.",
    )


def _load_requests(
    id_registry: MailIdRegistry, mail_ids: Sequence[str], taint_state: TaintState
) -> list[UnsubscribeRequest]:
    """Return a request for each list, from its latest message, because an older message's link may have expired."""
    messages: list[tuple[AccountClient, MailHeaders]] = []
    for mailbox, uids in id_registry.resolve_ids(mail_ids).items():
        account = id_registry.get_account(mailbox)
        fetched = account.run_idempotent(partial(mailbox.fetch_messages, uids=uids, items=_FETCH_ITEMS))
        messages += [(account, MailHeaders(fetched[uid].get(b"HEADER") or b"")) for uid in uids]
    messages.sort(key=lambda item: -(date.timestamp() if (date := item[1].date) else 0))
    requests: dict[tuple[str, str], UnsubscribeRequest] = {}
    for account, headers in messages:
        key, label = get_group_key(headers, "list" if headers.is_list else "sender")
        if (account.name, key) not in requests:
            requests[account.name, key] = _build_request(
                account, headers, truncate_with_ellipsis(label, 120), taint_state
            )
    return list(requests.values())


def _build_request(
    account: AccountClient, headers: MailHeaders, label: str, taint_state: TaintState
) -> UnsubscribeRequest:
    uris = ["".join(uri.split()) for uri in re.findall(r"<([^<>]+)>", headers.get_decoded("list-unsubscribe"))]
    links = [uri for uri in uris if re.match(r"(?i)https?://", uri)]
    link = next(iter(links), "")
    if "list-unsubscribe=one-click" in headers.get_raw("list-unsubscribe-post").lower():
        for url in links:
            with suppress(ToolError):
                is_typed = taint_state.is_user_provided_url(normalize_url(url))
                if not is_typed:
                    reject_local_hostname(get_hostname(url))
                if is_typed or url.lower().startswith("https:"):
                    return UnsubscribeRequest(account, label, link, one_click_url=url, is_url_typed=is_typed)
    sender = get_sender(account)
    for uri in uris:
        if uri.lower().startswith("mailto:"):
            with suppress(ToolError):
                return UnsubscribeRequest(account, label, link, message=_build_mailto_message(sender, uri))
    return UnsubscribeRequest(account, label, link)


def _build_mailto_message(sender: MailAddress, uri: str) -> OutgoingMessage:
    """Use one recipient, the subject and the body of `uri`. Other fields would let a list add recipients."""
    address, _, query = uri[len("mailto:") :].partition("?")
    fields = {name.lower(): value for name, value in parse_qsl(query.replace("+", "%2B"))}
    return OutgoingMessage(
        sender,
        to=(MailAddress.create_validated("", unquote(address)),),
        cc=(),
        bcc=(),
        subject=validate_single_line("The subject", fields.get("subject", "unsubscribe")),
        body=fields.get("body", "unsubscribe"),
    )


async def _run_requests(
    requests: Sequence[UnsubscribeRequest], outbox: Outbox, context: Context
) -> list[tuple[bool, str]]:
    """Return whether each request was sent, and a sentence about it. No request is retried."""
    web_semaphore = asyncio.Semaphore(MAX_CONCURRENT_REQUESTS)
    mail_semaphore = asyncio.Semaphore(1)  # providers limit SMTP connections

    async def run_request(request: UnsubscribeRequest) -> tuple[bool, str]:
        async with mail_semaphore if request.message else web_semaphore:
            if context.stopped.is_set():
                return False, "NOT unsubscribed, because the user pressed Stop."
            context.progress(f"Unsubscribing from {request.label}")
            try:
                if request.message:
                    output = await run_in_thread(outbox.send_message, request.account, request.message, None, context)
                    return True, f"asked by mail. {output.text}"
                guard = AddressGuard(request.one_click_url if request.is_url_typed else "")
                status = await post_form(request.one_click_url, guard, {"List-Unsubscribe": "One-Click"})
            except ToolError as error:
                return False, f"NOT confirmed. {error} {request.describe_manual_step() if request.link else ''}".strip()
        host = get_hostname(request.one_click_url)
        if status // 100 == 2:
            return True, f"{host} accepted the request."
        return False, f"NOT confirmed, because {host} answered HTTP {status}. {request.describe_manual_step()}"

    return await asyncio.gather(*map(run_request, requests))
