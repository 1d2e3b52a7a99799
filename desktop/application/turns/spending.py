"""Spending limits: the turn pauses for approval whenever a chat or a day reaches a multiple of its limit."""

import json
from dataclasses import dataclass, field
from datetime import date, datetime, time

from desktop.agent.approval.previews import DetailsPreview
from desktop.agent.approval.requests import ApprovalHandler, ApprovalItem, ApprovalRequest
from desktop.agent.events import Reason
from desktop.agent.history import History
from desktop.agent.messages import ContextMessage, Reply, TokenUsage, UserNotice
from desktop.common.threads import run_in_thread
from desktop.models.pricing import CostSummary, calculate_cost, format_dollars
from desktop.settings.file import SettingsFile
from desktop.store.chats import ChatStore
from desktop.store.message_codecs import decode_usage

_USAGE_QUERY = """SELECT id, json_extract(body, '$.model'), json_extract(body, '$.usage') FROM messages
               WHERE kind IN ('Reply', 'Summary', 'UsageRecord') AND id > ? AND {} ORDER BY id"""
_SINCE_CONDITION = "id > coalesce((SELECT id FROM messages WHERE time < ? ORDER BY id DESC LIMIT 1), 0)"


@dataclass
class SpendingTracker:
    """A running total, read from the store so that other branches, chats and processes count too."""

    chats: ChatStore
    chat_id: str = ""  # if empty, the total covers every chat since midnight
    day: date = field(default_factory=date.today)
    _total: CostSummary = field(default_factory=CostSummary)
    _last_message_id: int = 0

    def calculate_total(self, settings: SettingsFile) -> CostSummary:
        """Add the usage stored since the previous call, and return the total."""
        if not self.chat_id and self.day != date.today():
            self.day = date.today()
            self._total = CostSummary()
        parameter: str | float
        if self.chat_id:
            condition = "chat = ?"
            parameter = self.chat_id
        else:
            condition = _SINCE_CONDITION
            parameter = datetime.combine(self.day, time()).timestamp()
        rows = self.chats.database.execute_sql(_USAGE_QUERY.format(condition), self._last_message_id, parameter)
        for message_id, model, usage in rows:
            self._last_message_id = message_id
            if model:
                self._total += calculate_cost(model, decode_usage(json.loads(usage)), settings.current.providers)
        return self._total


class SpendingLimitError(Exception):
    """A request was not sent, because the user declined to exceed a spending limit."""


class SpendingLimit:
    """Checks the chat and daily limits. Calling it returns "stopped" if the user declines to exceed one."""

    def __init__(
        self, settings: SettingsFile, chats: ChatStore, chat_id: str, request_approval: ApprovalHandler
    ) -> None:
        self.settings = settings
        self.request_approval = request_approval
        self.chat_tracker = SpendingTracker(chats, chat_id)
        self.daily_tracker = SpendingTracker(chats)

    async def __call__(self, history: History) -> Reason | None:
        limits = self.settings.current.spending
        for tracker, limit_usd in ((self.chat_tracker, limits.chat), (self.daily_tracker, limits.day)):
            if limit_usd and not await self._check_limit(history, tracker, limit_usd):
                return "stopped"
        return None

    async def _check_limit(self, history: History, tracker: SpendingTracker, limit_usd: float) -> bool:
        """Return True if the turn may continue. Request approval at each new multiple of `limit_usd`."""
        total = await run_in_thread(tracker.calculate_total, self.settings)
        uncounted_reasons = [f"The price of {model} is unknown" for model in sorted(total.unpriced_models)]
        last_reply = history.find_last(Reply)
        if last_reply and last_reply.model and last_reply.stop_reason != "stopped" and last_reply.usage == TokenUsage():
            uncounted_reasons.append(f"{last_reply.model} does not report its tokens")
        for reason in uncounted_reasons:
            notice = UserNotice(f"{reason}, so the spending limits do not count it.")
            if notice not in history.messages:
                history.add(notice)
        # Floor division is inexact for floats: 0.5 // 0.1 is 4.
        multiples_reached = int(round(total.cost_usd / limit_usd, 9))
        if not multiples_reached:
            return True
        scope = "in this chat" if tracker.chat_id else "today"
        next_threshold = format_dollars((multiples_reached + 1) * limit_usd)
        topic = f"spend {next_threshold} in {tracker.chat_id or tracker.day}"
        if any(isinstance(message, UserNotice) and message.topic == topic for message in history.messages):
            return True
        details = (
            (f"Spent {scope}", format_dollars(total.cost_usd)),
            ("Your limit", format_dollars(limit_usd)),
            ("Asks again at", next_threshold),
        )
        response = await self.request_approval(
            ApprovalRequest((ApprovalItem((), "Go on past the spending limit?", DetailsPreview(details)),))
        )
        if response.action == "approve":
            history.add(UserNotice(f"You allowed spending up to {next_threshold} {scope}.", topic=topic))
        else:
            history.add(UserNotice(f"The spending limit of {format_dollars(limit_usd)} {scope} is reached."))
            history.add(ContextMessage("Sayso ended that turn at the spending limit. The work may be unfinished."))
        return response.action == "approve"
