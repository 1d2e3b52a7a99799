import threading
import urllib.request

import pytest

from desktop.settings.secret_store import SecretStore
from desktop.tools.mail.accounts import discovery
from desktop.tools.mail.settings import MAIL_SECTION, MailAccountSettings
from desktop.ui.pages.settings.tools import mail_form
from desktop.ui.pages.settings.tools.mail import MailPage
from tests.support.mail_fixtures import PASSWORD, build_mail, extract_mail_ids, get_shared_server, run_mail_search
from tests.support.mail_fixtures import mail as mail
from tests.support.model_steps import build_call
from tests.support.window_driver import open_page, open_window


@pytest.fixture
def mailbox(request, monkeypatch):
    """A mailbox that is not in the settings yet, at a domain without autoconfiguration."""
    monkeypatch.setattr(discovery, "AUTOCONFIG_SOURCES", ())
    monkeypatch.setattr(discovery, "resolve_mx_hosts", lambda domain: [])
    mailbox = get_shared_server(request.config, {}).create_mailbox()
    mailbox.add_messages(build_mail())
    yield mailbox
    mailbox.close()


async def enter_server_settings(page, mailbox):
    await page.set_text("Mail address", "me@example.org")
    await page.click("Continue")
    await page.wait_for_text("these are a guess")
    labels = {
        "imap": "Incoming server",
        "smtp": "Outgoing server",
        "username": "User name",
        "ca_file": "Certificate file",
    }
    for key, label in labels.items():
        await page.set_text(label, mailbox.build_settings()[key].removeprefix("smtp://"))


async def test_an_account_is_stored_only_once_its_login_works(harness, keyring, mailbox):
    async with open_page(harness, MailPage) as page:
        await enter_server_settings(page, mailbox)
        await page.set_text("Password", "wrong-dummy")
        await page.click("Test and save")
        await page.wait_for_text("refused the login")
        assert not harness.assistant.settings.current.get_section(MAIL_SECTION)
        assert SecretStore().get_secret_blocking("mail/example") is None
        await page.set_text("Password", PASSWORD)
        await page.click("Test and save")
        await page.wait_for_text("me@example.org can read and send")
    assert harness.assistant.settings.current.get_section(MAIL_SECTION) == {
        "example": MailAccountSettings(**mailbox.build_settings(send_delay=10))
    }
    assert "dummy" not in harness.settings_path.read_text("utf-8")
    assert extract_mail_ids(await run_mail_search(harness))


async def test_known_provider_shows_its_servers_and_app_password_link(harness, monkeypatch):
    opened_urls = []
    monkeypatch.setattr(mail_form, "open_link", opened_urls.append)
    async with open_page(harness, MailPage) as page:
        await page.set_text("Mail address", "me")
        await page.click("Continue")
        await page.wait_for_text("Type the whole address")
        await page.set_text("Mail address", "me@gmail.com")
        await page.click("Continue")
        await page.wait_for_text("imap.gmail.com and smtp.gmail.com")
        await page.wait_for_text("1. Turn on 2-Step Verification")
        assert not page.find_widgets("Incoming server")
        await page.click("Change servers")
        assert (await page.wait_for_widget("Incoming server")).text() == "imaps://imap.gmail.com:993"
        await page.click("Make an app password")
        assert opened_urls == ["https://myaccount.google.com/apppasswords"]


async def test_a_distributors_client_id_replaces_the_registration_steps(harness, monkeypatch):
    for client_id, expected_text in (("", "personal Microsoft accounts"), ("dummy-id", "Press Sign in and save")):
        monkeypatch.setitem(discovery.load_mail_presets()["oauth"]["microsoft"], "client_id", client_id)
        async with open_page(harness, MailPage) as page:
            await page.set_text("Mail address", "me@outlook.com")
            await page.click("Continue")
            await page.wait_for_text(expected_text)
            assert bool(page.find_widgets("Client id")) != bool(client_id)


async def test_an_account_with_smtp_switched_off_is_saved_for_reading(harness, keyring, mailbox):
    mailbox.auth_refusal = (
        "535 5.7.139 Authentication unsuccessful, SmtpClientAuthentication is disabled for the Tenant"
    )
    async with open_page(harness, MailPage) as page:
        await enter_server_settings(page, mailbox)
        await page.set_text("Password", PASSWORD)
        await page.click("Test and save")
        await page.wait_for_text("can read, but not send")
    assert extract_mail_ids(await run_mail_search(harness))
    call = build_call("send_mail", to=["bo@example.com"], subject="a", body="b")
    mailbox.install_account(harness, "example")
    text = (await harness.run_tool_calls(call)).results[0].content
    assert text.startswith("Not sent: Sending from other mail programs")
    assert "password" not in text


async def test_without_an_account_the_chat_offers_to_add_one(harness):
    harness.server.default_step = "Add an account first."
    async with open_window(harness) as window:
        await window.send_message("What in my inbox needs an answer?")
        await window.wait_for_text("Add an account first.")
        await window.click("Add a mail account")
        await window.wait_for_widget("Mail address")


async def test_stored_password_is_not_sent_to_a_changed_server_and_is_deleted_with_the_account(harness, mail):
    async with open_page(harness, MailPage) as page:
        await page.click("Edit home")
        await page.set_text("Incoming server", f"imap://localhost:{mail.server.ports['imap']}")
        await page.click("Test and save")
        await page.wait_for_text("Enter the password for these servers")
        await page.set_text("Incoming server", mail.build_settings()["imap"])
        await page.set_text("Your name", "Zoë")
        await page.click("Test and save")
        await page.wait_for_text("can read and send")
        assert harness.assistant.settings.current.get_section(MAIL_SECTION)["home"].name == "Zoë"
        await page.click("Remove home")
        next(
            action for menu in (await page.wait_for_widget("Remove home")).children() for action in menu.actions()
        ).trigger()
        await page.wait_for_text("No accounts yet")
        assert SecretStore().get_secret_blocking("mail/home") is None


async def test_password_can_be_stored_in_memory_without_a_keyring(harness, mailbox):
    async with open_page(harness, MailPage) as page:
        await enter_server_settings(page, mailbox)
        await page.set_text("Password", PASSWORD)
        await page.click("Test and save")
        await page.click("Keep it until Sayso quits")
        await page.wait_for_text("can read and send")
    assert extract_mail_ids(await run_mail_search(harness))


async def test_oauth_sign_in_with_the_browser(harness, mail, monkeypatch):
    def open_in_fake_browser(url):
        threading.Thread(target=lambda: urllib.request.urlopen(url).close(), daemon=True).start()

    monkeypatch.setattr(mail_form, "open_link", open_in_fake_browser)
    mail.install_account(harness, **mail.server.oauth.build_settings()).add_messages(build_mail())
    mail.server.oauth.user = mail.username
    harness.assistant.settings.load_settings()
    async with open_page(harness, MailPage) as page:
        await page.click("Edit home")
        await page.click("Sign in and save")
        await page.wait_for_text("can read and send")
    await harness.close()
    assert extract_mail_ids(await run_mail_search(harness))
