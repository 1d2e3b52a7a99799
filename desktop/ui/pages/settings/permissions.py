"""The Permissions page: every stored grant, with a Revoke button."""

from collections.abc import Awaitable, Callable
from functools import partial

from PySide6.QtWidgets import QBoxLayout

from desktop.agent.approval.policy import Grant
from desktop.agent.approval.previews import escape_single_line
from desktop.application.chats.service import ChatService
from desktop.application.grants import GrantService, StoredGrant
from desktop.common.threads import run_in_thread
from desktop.tools.schedules.toolbox import ScheduleToolbox
from desktop.ui.pages.base import Page, create_list, create_list_entry, create_section
from desktop.ui.pages.settings_writer import set_membership
from desktop.ui.widgets.controls import Button, Label, LayoutItem
from desktop.ui.widgets.tasks import spawn_task

PAGE_SIZE = 50

_ICONS_BY_KIND = {
    "read": "folder",
    "write": "pencil",
    "search": "globe",
    "tool": "plug",
    "mailbox": "mail",
    "draft": "mail",
}
_DESCRIPTION = "What Sayso may do without asking. Revoking takes effect at once, also in a chat that is running."
_ALWAYS_ASK_TEXT = (
    "Sending mail, changing programs and reading files that hold passwords always ask, whatever is allowed here."
)


class PermissionsPage(Page):
    _visible_count = PAGE_SIZE

    async def load_content(self) -> None:
        grant_service = GrantService(self.assistant)
        schedules = await run_in_thread((await self.assistant.get_toolbox(ScheduleToolbox)).list_schedules)
        stored_grants = await grant_service.list_grants()
        global_entries = [
            self._create_grant_entry(
                Grant("read", directory, f"read {directory}"),
                "One of your folders",
                partial(self._remove_directory, directory),
            )
            for directory in self.settings.folders
        ]
        global_entries += [self._create_stored_grant_entry(grant) for grant in stored_grants if grant.chat_id is None]
        chat_grants = [grant for grant in stored_grants if grant.chat_id]
        schedule_entries = [
            self._create_grant_entry(
                grant, schedule.definition.name, partial(grant_service.revoke_schedule_grant, schedule.id, grant)
            )
            for schedule in schedules
            for grant in schedule.definition.grants
        ]
        items: list[LayoutItem] = [create_section("Permissions", _DESCRIPTION), 4, Label("In every chat", "strong")]
        items.append(create_list(global_entries, "Nothing. Sayso asks before it reads or changes anything."))
        if schedule_entries:
            items += [4, Label("In a schedule", "strong"), create_list(schedule_entries)]
        if chat_grants:
            items += [
                4,
                Label("In one chat", "strong"),
                create_list([*map(self._create_stored_grant_entry, chat_grants[: self._visible_count])]),
            ]
        if len(chat_grants) > self._visible_count:
            items.append(Button("Show more", self._show_more))
        self.set_content(*items, Label(_ALWAYS_ASK_TEXT, "meta", wrap=True))

    def _create_stored_grant_entry(self, stored_grant: StoredGrant) -> QBoxLayout:
        chat = ChatService(self.assistant).get_chat(stored_grant.chat_id) if stored_grant.chat_id else None
        scope_text = chat.title if chat else "Allowed on a card"
        return self._create_grant_entry(
            stored_grant.grant, scope_text, partial(GrantService(self.assistant).revoke_grant, stored_grant.id)
        )

    def _create_grant_entry(self, grant: Grant, scope_text: str, revoke: Callable[[], Awaitable[None]]) -> QBoxLayout:
        async def revoke_and_redraw() -> None:
            await revoke()
            self.saved.emit()  # updates the permissions button in the window's header
            await self.load_content()

        label = escape_single_line(grant.label or f"{grant.kind} {grant.target}")
        button = Button(f"Revoke: {label}", lambda: spawn_task(revoke_and_redraw(), self), text="Revoke")
        button.setAccessibleDescription(escape_single_line(scope_text))
        return create_list_entry(
            _ICONS_BY_KIND.get(grant.kind, "shield"),
            label[0].upper() + label[1:],
            escape_single_line(scope_text),
            button,
        )

    async def _remove_directory(self, directory: str) -> None:
        await self.save_settings(
            lambda settings: {("folders",): set_membership(settings.folders, directory, is_member=False)}
        )

    def _show_more(self) -> None:
        self._visible_count += PAGE_SIZE
        spawn_task(self.load_content(), self)
