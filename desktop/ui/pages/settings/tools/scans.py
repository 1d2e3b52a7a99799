"""The Scans page, which adds and removes OCR languages and clears the recognised text."""

from collections.abc import Callable
from functools import partial

from desktop.agent.tool import ToolError
from desktop.common.threads import run_in_thread
from desktop.tools.documents.ocr.cache import clear_cache
from desktop.tools.documents.ocr.installation import install_language, remove_language
from desktop.tools.documents.ocr.languages import LANGUAGE_NAMES, list_added_languages
from desktop.ui.pages.base import Page, create_card, create_list, create_list_entry, create_section
from desktop.ui.widgets.controls import STRETCH, Button, Label, create_combo_box, create_row
from desktop.ui.widgets.tasks import spawn_task

_DESCRIPTION = "Sayso reads the text in scans, photos and screenshots. It does this on this computer."
_DOWNLOAD_HINT = "A language is a download of a few megabytes from github.com. Each one makes reading slower."
_CACHE_HINT = "Sayso keeps the text of each scan, so that it does not have to read the scan again."


class ScansPage(Page):
    async def load_content(self) -> None:
        await self._redraw()

    async def _redraw(self, status: str = "", *, is_busy: bool = False) -> None:
        added_codes = await run_in_thread(list_added_languages)
        entries = [create_list_entry("globe", "English", "Built in")]
        for code in added_codes:
            name = LANGUAGE_NAMES.get(code, code)
            remove = partial(self._start_task, partial(remove_language, code), "Removing…")
            entries.append(create_list_entry("globe", name, "", Button(f"Remove {name}", remove, text="Remove")))
        options = {code: name for code, name in LANGUAGE_NAMES.items() if code not in added_codes}
        self._language_box = create_combo_box("Language to add", options)
        add_button = Button("Add the language", self._add_language, icon="download", text="Add")
        add_button.setEnabled(bool(options) and not is_busy)
        clear_button = Button(
            "Forget the text", lambda: self._start_task(clear_cache, "Deleting…", "The kept text was deleted.")
        )
        self.set_content(
            create_section("Scans", _DESCRIPTION),
            create_list(entries),
            create_card(create_row(self._language_box, add_button, STRETCH), Label(_DOWNLOAD_HINT, "meta", wrap=True)),
            create_card(create_row(clear_button, STRETCH), Label(_CACHE_HINT, "meta", wrap=True)),
            Label(status, "muted", wrap=True),
        )

    def _add_language(self) -> None:
        code = self._language_box.currentData()
        self._start_task(partial(install_language, code), f"Downloading {LANGUAGE_NAMES[code]}…")

    def _start_task(self, function: Callable[[], None], busy_status: str, final_status: str = "") -> None:
        async def run_and_redraw() -> None:
            self.show_error("")
            await self._redraw(busy_status, is_busy=True)
            try:
                await run_in_thread(function)
            except (ToolError, OSError) as error:
                self.show_error(str(error))
                await self._redraw()
            else:
                await self._redraw(final_status)

        spawn_task(run_and_redraw(), self)
