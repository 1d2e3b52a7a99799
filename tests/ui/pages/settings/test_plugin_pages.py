from desktop.tools.memory.toolbox import MemoryToolbox
from desktop.tools.web.settings import WEB_SECTION
from desktop.ui.pages.settings.tools.memory import PAGE_SIZE, MemoryPage
from desktop.ui.pages.settings.tools.skills import SkillsPage
from desktop.ui.pages.settings.tools.web import WebPage
from desktop.ui.pages.settings_writer import wait_for_pending_saves
from tests.support.app_harness import wait_until
from tests.support.model_steps import build_call
from tests.support.web_fixtures import DUMMY_SEARCH_KEY, FakeSearchService
from tests.support.window_driver import open_page


async def select_option(page, name, value):
    combo_box = await page.wait_for_widget(name)
    combo_box.setCurrentIndex(combo_box.findData(value))
    await wait_until(lambda: combo_box not in page.find_widgets(name))  # the page is redrawn after the save


async def test_searxng_address_is_saved_and_cleared_when_the_service_changes(harness):
    with FakeSearchService("searxng") as service:
        async with open_page(harness, WebPage) as page:
            await select_option(page, "Search service", "searxng")
            await page.click("Save and test")
            await page.wait_for_text("must be the search server's address")
            await page.set_text("Search server", service.url)
            await page.click("Save and test")
            await page.wait_for_text("SearXNG works.")
            assert (await harness.run_tool_calls(build_call("web_search", query="ferry"))).results[0].status == "done"
            await select_option(page, "Search service", "tavily")
            await select_option(page, "Renderer", "tavily")
            assert harness.assistant.settings.current.get_section(WEB_SECTION).renderer == "tavily"
            await select_option(page, "Search service", "brave")
            web_settings = harness.assistant.settings.current.get_section(WEB_SECTION)
            assert (web_settings.search, web_settings.base_url, web_settings.renderer) == ("brave", "", "")


async def test_search_key_is_stored_in_the_keyring_and_tested(harness, keyring):
    with FakeSearchService("brave") as service:
        harness.configure_settings(web={"search": "brave", "base_url": service.url})
        async with open_page(harness, WebPage) as page:
            for key, expected_text in (("wrong", "did not accept the key"), (DUMMY_SEARCH_KEY, "Brave Search works.")):
                await page.set_text("Search key", key)
                await page.click("Save and test")
                await page.wait_for_text(expected_text)
    assert await harness.assistant.secret_store.get_secret("web/brave") == DUMMY_SEARCH_KEY
    assert DUMMY_SEARCH_KEY not in harness.settings_path.read_text()


async def test_search_key_can_be_stored_in_memory_without_a_keyring(harness):
    with FakeSearchService("tavily") as service:
        harness.configure_settings(web={"search": "tavily", "base_url": service.url})
        async with open_page(harness, WebPage) as page:
            await page.set_text("Search key", DUMMY_SEARCH_KEY)
            await page.click("Save and test")
            await page.click("Keep the key until I quit")
            await page.wait_for_text("Tavily works.")


async def test_check_box_disables_and_enables_a_tool(harness):
    async with open_page(harness, WebPage) as page:
        for is_tool_expected in (False, True):
            await page.click("Let Sayso read web pages")
            await wait_for_pending_saves(harness.assistant.settings)
            await harness.run_turn("Hello.", "Hello.")
            assert ("web_fetch" in harness.server.requests[-1].tools) == is_tool_expected


async def test_notes_are_added_edited_searched_deleted_and_restored(harness):
    note_store = (await harness.assistant.get_toolbox(MemoryToolbox)).note_store
    note_store.add_note("Cycles to work.")
    async with open_page(harness, MemoryPage) as page:
        await page.click("Add a note")
        await page.click("Save")
        await page.wait_for_text("The note is empty")
        await page.set_text("Note", "Likes <b>tea</b>.")
        await page.click("Save")
        await page.click("Edit the note Likes <b>tea</b>.")
        await page.set_text("Note", "Likes coffee.")
        await page.click("Save")
        await page.wait_for_text("Likes coffee.")
        await page.set_text("Search notes", "coffee")
        await page.click("Delete these")
        await page.wait_for_text("No note matches.")
        assert [note.text for note in note_store.list_newest()] == ["Cycles to work."]
        await page.click("Undo")
        await page.wait_for_text("Likes coffee.")
        assert note_store.count_notes() == 2
        assert not note_store.search_notes("tea")


async def test_notes_are_paginated_and_can_all_be_deleted(harness):
    note_store = (await harness.assistant.get_toolbox(MemoryToolbox)).note_store
    for number in range(PAGE_SIZE + 1):
        note_store.add_note(f"Note {number}.")
    async with open_page(harness, MemoryPage) as page:
        assert "Note 0." not in page.text
        await page.click("Show more")
        await page.wait_for_text("Note 0.")
        await page.click("Delete all")
        await page.wait_for_text("No notes yet")
        assert note_store.count_notes() == 0


async def test_a_skill_is_written_used_and_trashed(harness):
    harness.write_file(".sayso/skills/broken/SKILL.md", "No header")
    async with open_page(harness, SkillsPage) as page:
        await page.wait_for_text("Not used")
        await page.click("New skill")
        for name, text in {"Skill name": "../up", "When to use it": "After meetings", "Guide": "Be brief."}.items():
            await page.set_text(name, text)
        await page.click("Save")
        await page.wait_for_text("A skill's name must")
        await page.set_text("Skill name", "minutes")
        await page.click("Save")
        await page.wait_for_text("After meetings")
        assert (await harness.run_tool_calls(build_call("use_skill", name="minutes"))).results[0].content == "Be brief."
        await page.click("Move minutes to the trash")
        await wait_until(lambda: "After meetings" not in page.text)
        assert not (harness.home / ".sayso/skills/minutes").exists()


async def test_unsaved_note_text_survives_deleting_another_note(harness):
    note_store = (await harness.assistant.get_toolbox(MemoryToolbox)).note_store
    note_store.add_note("Likes tea.")
    async with open_page(harness, MemoryPage) as page:
        await page.click("Add a note")
        await page.set_text("Note", "Likes coffee.")
        await page.click("Delete the note Likes tea.")
        await page.wait_for_text("Deleted 1 note.")
        assert [combo_box.toPlainText() for combo_box in page.find_widgets("Note")] == ["Likes coffee."]
        await page.click("Save")
        await wait_until(lambda: not page.find_widgets("Note"))
    assert [note.text for note in note_store.list_newest()] == ["Likes coffee."]
