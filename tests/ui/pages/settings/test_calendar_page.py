from desktop.settings.secret_store import SecretStore
from desktop.tools.calendar.settings import CALENDAR_SECTION, CalendarAccountSettings
from desktop.ui.pages.settings.tools.calendar import CalendarPage
from desktop.ui.pages.settings.tools.calendar_form import FEED_PROVIDER, OTHER_PROVIDER
from tests.support.calendar_fixtures import PASSWORD, build_event
from tests.support.calendar_fixtures import radicale_server as radicale_server
from tests.support.calendar_servers import feed_server as feed_server
from tests.support.window_driver import open_page


async def open_form(page, provider, **texts):
    await page.click("Add a calendar")
    (await page.wait_for_widget("Provider")).setCurrentText(provider)
    for label, text in texts.items():
        await page.set_text(label.replace("_", " "), text)


async def test_account_is_stored_only_after_its_login_succeeds(harness, keyring, radicale_server):
    username = radicale_server.create_account().username
    async with open_page(harness, CalendarPage) as page:
        await open_form(
            page, OTHER_PROVIDER, Name="home", Server_address=radicale_server.url, User_name=username, Password="wrong"
        )
        await page.click("Test and save")
        await page.wait_for_text("refused the user name or password")
        assert not harness.assistant.settings.current.get_section(CALENDAR_SECTION)
        assert SecretStore().get_secret_blocking("calendar/home") is None
        await page.set_text("Password", PASSWORD)
        await page.click("Test and save")
        await page.wait_for_text("home has 1 calendar (Personal) and 1 address book.")
        assert harness.assistant.settings.current.get_section(CALENDAR_SECTION) == {
            "home": CalendarAccountSettings(radicale_server.url, username)
        }
        await page.click("Edit home")
        await page.set_text("Server address", f"{radicale_server.url}other/")
        await page.click("Test and save")
        await page.wait_for_text("Password is needed")


async def test_ics_address_is_stored_in_the_keyring_only(harness, keyring, feed_server):
    feed_server.set_events(build_event("a", "A", "20270301", "20270302"))
    async with open_page(harness, CalendarPage) as page:
        await open_form(page, FEED_PROVIDER, Name="work", ICS_address=feed_server.url)
        await page.click("Test and save")
        await page.wait_for_text("work has 1 event, read-only.")
        await page.wait_for_text("ICS address · read-only")
    harness.assistant.settings.load_settings()
    assert harness.assistant.settings.current.get_section(CALENDAR_SECTION)["work"].is_feed
    assert SecretStore().get_secret_blocking("calendar/work") == feed_server.url
    assert feed_server.url not in harness.settings_path.read_text()
