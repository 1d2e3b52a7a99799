"""Picker options for indexed files and mail: for the window's search, and for `@` in the message box."""

import os
from collections.abc import Callable, Sequence
from functools import partial

from desktop.agent.approval.previews import escape_single_line
from desktop.application.document_search import DocumentSearchService
from desktop.application.files import is_safe_to_open
from desktop.common.threads import run_in_thread
from desktop.ui.chat.composer.widget import Composer
from desktop.ui.preview.file_actions import open_file, show_in_file_manager
from desktop.ui.widgets.controls import Handler
from desktop.ui.widgets.picker import Picker, PickerOption, filter_options
lazy from desktop.tools.search.request import SearchHit


async def fetch_document_options(
    composer: Composer, query: str, chat_id: str, show_composer: Callable[[], object]
) -> list[PickerOption]:
    """Return an option for each hit, which offers to open or attach it. `show_composer` is called before attaching."""

    def attach_hit(hit: SearchHit) -> None:
        show_composer()
        _attach_hit(composer, hit)

    async def show_actions(hit: SearchHit) -> None:
        actions = [PickerOption("Attach to the message", partial(attach_hit, hit), _format_title(hit))]
        if hit.path:
            directory = escape_single_line(os.path.dirname(hit.path))
            actions.append(PickerOption("Show in folder", partial(show_in_file_manager, hit.path), directory))
            if await run_in_thread(is_safe_to_open, hit.path):
                actions.insert(0, PickerOption("Open", partial(open_file, hit.path), _format_title(hit)))

        async def fetch_actions(query: str) -> Sequence[PickerOption]:
            return filter_options(actions, query)

        Picker(composer.window(), "Choose what to do", fetch_actions)

    hits = await DocumentSearchService(composer.assistant).search_documents(query, chat_id)
    return [_create_option(hit, partial(show_actions, hit)) for hit in hits]


def show_file_picker(composer: Composer, chat_id: str) -> None:
    """Pick a file to attach in place of the `@` just typed. A dismissed query is inserted after the `@`."""
    editor = composer.editor

    def attach_hit(hit: SearchHit) -> None:
        editor.textCursor().deletePreviousChar()
        _attach_hit(composer, hit)

    async def fetch_options(query: str) -> Sequence[PickerOption]:
        hits = await DocumentSearchService(composer.assistant).search_documents(query, chat_id, includes_mail=False)
        options = [_create_option(hit, partial(attach_hit, hit)) for hit in hits]
        return [*options, PickerOption(f"Write @{query}", partial(editor.insertPlainText, query))]

    Picker(composer, "Find a file to attach", fetch_options, anchor_widget=composer).dismissed.connect(
        editor.insertPlainText
    )


def _attach_hit(composer: Composer, hit: SearchHit) -> None:
    composer.attach_from_loader(partial(DocumentSearchService(composer.assistant).load_hit, hit))


def _create_option(hit: SearchHit, on_select: Handler) -> PickerOption:
    origin = os.path.basename(os.path.dirname(hit.path)) if hit.path else f"Mail from {hit.sender}"
    detail = " · ".join(filter(None, [origin, hit.location, hit.passage]))
    return PickerOption(_format_title(hit), on_select, escape_single_line(detail))


def _format_title(hit: SearchHit) -> str:
    return escape_single_line(hit.attachment_name or hit.name)
