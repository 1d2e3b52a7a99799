"""The Search page, which shows the index's progress and size, and can pause, restrict and delete it."""

import asyncio
from functools import partial

from desktop.agent.approval.previews import escape_single_line
from desktop.agent.tool import ToolError
from desktop.common.threads import run_in_thread
from desktop.settings.schema import Settings
from desktop.tools.mail.settings import MAIL_SECTION
from desktop.tools.search.settings import SEARCH_SECTION
from desktop.tools.search.toolbox import SearchToolbox
from desktop.ui.pages.base import Page, create_card, create_list, create_list_entry, create_section
from desktop.ui.pages.settings.tools.toggles import create_tool_switch
from desktop.ui.pages.settings_writer import SettingsChanges, set_membership
from desktop.ui.widgets.controls import (
    STRETCH,
    Button,
    Label,
    LayoutItem,
    choose_files,
    create_check_box,
    create_column,
    create_row,
)
from desktop.ui.widgets.tasks import spawn_task

STATUS_INTERVAL_SECONDS = 1.0
_DESCRIPTION = (
    "Sayso keeps an index of the folders that it may read and of your mail, so that it can find things at once. "
    "The index stays on this computer."
)
_DELETE_HINT = (
    "Deleting also pauses indexing. Your files and mail are not touched, and a search rebuilds what it needs."
)


class SearchPage(Page):
    async def load_content(self) -> None:
        self._toolbox = await self.assistant.get_toolbox(SearchToolbox)
        search_settings = self.settings.get_section(SEARCH_SECTION)
        self._size_label = Label("", "strong", wrap=True)
        self._progress_label = Label("", "muted", wrap=True)
        is_paused = search_settings.paused
        pause_button = Button(
            "Resume" if is_paused else "Pause", lambda: spawn_task(self._set_paused(not is_paused), self)
        )
        delete_button = Button("Delete the index", lambda: spawn_task(self._delete_index(), self), "danger")
        excluded_entries = [
            create_list_entry(
                "folder",
                escape_single_line(directory),
                "",
                Button(f"Include {directory}", partial(self._start_exclusion, [directory], False), text="Include"),
            )
            for directory in search_settings.excluded_folders
        ]
        items: list[LayoutItem] = [
            create_section("Search", _DESCRIPTION),
            create_card(
                create_column(self._size_label, self._progress_label, spacing=3),
                create_row(pause_button, delete_button, STRETCH),
                Label(_DELETE_HINT, "meta", wrap=True),
            ),
            create_card(
                create_tool_switch(self, "Let the model search the index", "find_documents"),
                create_tool_switch(self, "Let the model search earlier chats", "search_chats"),
            ),
            create_section("Excluded folders", "", Button("Exclude a folder", self._choose_directory, icon="plus")),
            create_list(excluded_entries, "No folder is excluded."),
        ]
        if account_boxes := [
            create_check_box(
                f"Index the mail of {name}",
                name not in search_settings.excluded_accounts,
                partial(self._set_account_indexed, name),
            )
            for name in self.settings.get_section(MAIL_SECTION)
        ]:
            items += [create_section("Mail accounts"), create_card(*account_boxes)]
        self.set_content(*items)
        spawn_task(self._poll_status(self._size_label, self._progress_label), self._size_label)

    async def _poll_status(self, size_label: Label, progress_label: Label) -> None:
        while True:
            state = self._toolbox.indexer.state
            if self.settings.get_section(SEARCH_SECTION).paused:
                progress_label.setText("Paused. Only a search updates the index.")
            else:
                progress_label.setText(state.message or "Changes are indexed in the background.")
            try:
                size_label.setText(await run_in_thread(self._toolbox.describe_index))
            except (ToolError, OSError) as error:
                self.show_error(str(error))
            await asyncio.sleep(STATUS_INTERVAL_SECONDS)

    async def _set_paused(self, is_paused: bool) -> None:
        if await self.save_settings({("search", "paused"): is_paused or None}):
            await self.load_content()

    async def _delete_index(self) -> None:
        if await self.save_settings({("search", "paused"): True}):
            try:
                await run_in_thread(self._toolbox.delete_index)
            except OSError as error:
                self.show_error(f"The index was not deleted: {error.strerror}. Try again when no search is running.")
            await self.load_content()

    def _choose_directory(self) -> None:
        choose_files(self, "Exclude a folder", partial(self._start_exclusion, is_excluded=True), select_directory=True)

    def _start_exclusion(self, directories: list[str], is_excluded: bool) -> None:
        directory = self._toolbox.kit.paths.show(directories[0]) if is_excluded else directories[0]

        async def save_and_redraw() -> None:
            if await self.save_settings(partial(_build_list_change, "excluded_folders", directory, is_excluded)):
                await self.load_content()

        spawn_task(save_and_redraw(), self)

    def _set_account_indexed(self, name: str, is_indexed: bool) -> None:
        self.save_settings(partial(_build_list_change, "excluded_accounts", name, not is_indexed))


def _build_list_change(key: str, value: str, is_member: bool, settings: Settings) -> SettingsChanges:
    values = getattr(settings.get_section(SEARCH_SECTION), key)
    return {("search", key): set_membership(values, value, is_member) or None}
