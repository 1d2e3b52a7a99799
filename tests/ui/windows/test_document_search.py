from PySide6.QtCore import Qt
from PySide6.QtGui import QDesktopServices
from PySide6.QtTest import QTest

from desktop.agent.tool import Context
from desktop.common.threads import run_in_thread
from desktop.tools.search.settings import SEARCH_SECTION
from desktop.tools.search.toolbox import SearchToolbox
from desktop.ui.pages.settings.tools.search import SearchPage
from tests.support.app_harness import wait_until
from tests.support.files_fixtures import create_files
from tests.support.mail_fixtures import build_mail
from tests.support.mail_fixtures import mail as mail
from tests.support.window_driver import open_page, open_window


async def build_index(harness):
    create_files(harness.documents, {"manual.txt": "The boiler", "run.sh": "kettle"})
    harness.assistant.settings.load_settings()
    toolbox = await harness.assistant.get_toolbox(SearchToolbox)
    await run_in_thread(toolbox.service.update_index, Context())
    return toolbox


async def choose_option(ui, name, query, title):
    """Type `query` in the picker called `name`, and choose its first option once that is `title`."""
    await ui.set_text(name, query)
    editor = await ui.wait_for_widget(name)
    await wait_until(lambda: [option.title for option in editor.parent().options[:1]] == [title])
    QTest.keyClick(editor, Qt.Key.Key_Return)


async def test_search_picker_opens_a_file_and_attaches_mail(harness, mail, monkeypatch):
    opened_paths = []
    monkeypatch.setattr(QDesktopServices, "openUrl", lambda url: opened_paths.append(url.toLocalFile()))
    mail.add_messages(build_mail("Trip", "The zeppelin leaves at noon."))
    await build_index(harness)
    async with open_window(harness) as ui:
        # A script has no Open option.
        for query, title, action in [
            ("boil", "manual.txt", "Open"),
            ("kettle", "run.sh", "Attach to the message"),
            ("zeppel", "Trip", "Attach to the message"),
        ]:
            ui.root.sidebar.search_button.click()
            await choose_option(ui, "Search chats, files and mail", query, title)
            await choose_option(ui, "Choose what to do", "", action)
            await wait_until(lambda: not ui.find_widgets("Choose what to do"))
        composer = ui.root.chat_pane.composer
        await wait_until(lambda: len(composer.attachments) == 2)
        assert opened_paths == [(harness.documents / "manual.txt").as_posix()]
        assert "The zeppelin leaves at noon." in composer.attachments[1].text


async def test_at_sign_picks_a_file_only_at_the_start_of_a_word(harness):
    await build_index(harness)
    async with open_window(harness) as ui:
        editor = await ui.wait_for_widget("Message")
        QTest.keyClicks(editor, "ann@example.com ")
        assert not ui.find_widgets("Find a file to attach")
        QTest.keyClicks(editor, "@")
        await choose_option(ui, "Find a file to attach", "manu", "manual.txt")
        (attachment,) = await wait_until(lambda: ui.root.chat_pane.composer.attachments)
        assert (attachment.name, editor.toPlainText()) == ("manual.txt", "ann@example.com ")


async def test_search_page_includes_a_directory_and_deletes_the_index(harness):
    harness.configure_settings(search={"excluded_folders": ["~/Documents/Private"]})
    toolbox = await build_index(harness)
    async with open_page(harness, SearchPage) as ui:
        await ui.wait_for_text("The index holds 2 files")
        await ui.click("Include ~/Documents/Private")
        await ui.wait_for_text("No folder is excluded.")
        await ui.click("Delete the index")
        await ui.wait_for_text("There is no index yet.")
        assert not toolbox.index_directory.exists()
        assert harness.assistant.settings.current.get_section(SEARCH_SECTION).paused
        await ui.click("Resume")
        await wait_until(lambda: not harness.assistant.settings.current.get_section(SEARCH_SECTION).paused)
