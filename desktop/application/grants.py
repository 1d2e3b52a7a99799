"""Listing and revoking standing grants."""

from dataclasses import replace

from desktop.agent.approval.policy import Grant
from desktop.application.assistant import Assistant
from desktop.common.threads import run_in_thread
from desktop.store.grants import StoredGrant as StoredGrant
lazy from desktop.tools.schedules.toolbox import ScheduleToolbox


class GrantService:
    """Queries and revokes the grants made on approval cards and in schedules."""

    def __init__(self, assistant: Assistant) -> None:
        self._assistant = assistant

    def allows_unprompted_changes(self, chat_id: str) -> bool:
        """Return True if a grant for the chat covers more than reading and searching."""
        return any(grant.kind not in ("read", "search") for grant in self._assistant.grants.get_chat_grants(chat_id))

    async def list_grants(self) -> list[StoredGrant]:
        """Return the grants made on approval cards, newest first."""
        return (await run_in_thread(self._assistant.grants.list_grants))[::-1]

    async def revoke_grant(self, grant_id: int) -> None:
        self._assistant.grants.revoke_grant(grant_id)
        await self._assistant.grants.flush()

    async def revoke_schedule_grant(self, schedule_id: str, grant: Grant) -> None:
        schedules = await self._assistant.get_toolbox(ScheduleToolbox)

        def save_without_grant() -> None:
            if schedule := schedules.store.get_schedule(schedule_id):
                remaining_grants = tuple(other for other in schedule.definition.grants if other != grant)
                schedules.save_schedule(replace(schedule.definition, grants=remaining_grants), schedule_id)

        await run_in_thread(save_without_grant)
        await self._assistant.grants.flush()
