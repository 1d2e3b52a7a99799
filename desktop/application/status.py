"""What the stored data reports about itself: damaged databases and the amount spent."""

from desktop.application.assistant import Assistant
from desktop.common.threads import run_in_thread
lazy from desktop.application.turns.spending import SpendingTracker
lazy from desktop.models.pricing import CostSummary


def get_chat_damage_notice(assistant: Assistant) -> str | None:
    """Return a sentence for the user if the chat database was damaged and has been replaced."""
    return assistant.database.corruption_message or None


async def get_journal_damage_notice(assistant: Assistant) -> str | None:
    """Return a sentence for the user if the journal database was damaged and has been replaced."""
    return (await assistant.load_tool_services()).journal.database.corruption_message or None


async def get_daily_spending(assistant: Assistant) -> CostSummary:
    """Return the cost of today's requests in all chats."""
    return await run_in_thread(lambda: SpendingTracker(assistant.chats).calculate_total(assistant.settings))
