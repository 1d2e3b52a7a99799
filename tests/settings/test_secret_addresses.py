"""A secret is sent only to the address that it was saved for, however settings.toml is edited."""

from dataclasses import replace

import keyring as keyring_library
import pytest

from desktop.settings.schema import ProviderSettings
from desktop.settings.secret_addresses import get_provider_address
from desktop.settings.secret_store import AddressMismatchError, KeyringError, SecretStore
from desktop.tools.mail.accounts import oauth
from desktop.tools.mail.settings import MailAccountSettings, get_mail_address
from desktop.tools.mcp.settings import McpServerSettings, get_mcp_address
from tests.support.mail_fixtures import mail as mail
from tests.support.mcp_fixtures import connect_mcp_servers
from tests.support.model_server import ModelServer
from tests.support.model_steps import build_call
from tests.support.web_fixtures import DUMMY_SEARCH_KEY, FakeSearchService, FakeSite

FIRST_URL = "https://first.example"
SECOND_URL = "https://second.example"


@pytest.mark.parametrize("store_method_name", ["set_secret_blocking", "store_in_memory"])
@pytest.mark.parametrize("saved_address", [FIRST_URL, None])
def test_a_secret_is_bound_when_it_is_saved_or_else_when_it_is_first_read(keyring, store_method_name, saved_address):
    secret_store = SecretStore()
    getattr(secret_store, store_method_name)("provider/work", "dummy-key", saved_address)
    assert secret_store.get_for_address_blocking("provider/work", FIRST_URL) == "dummy-key"
    with pytest.raises(AddressMismatchError, match=f"saved for {FIRST_URL}, so it was not sent to {SECOND_URL}"):
        secret_store.get_for_address_blocking("provider/work", SECOND_URL)
    getattr(secret_store, store_method_name)("provider/work", "new-dummy-key", SECOND_URL)
    assert secret_store.get_for_address_blocking("provider/work", SECOND_URL) == "new-dummy-key"


def test_the_keyring_entry_is_the_bare_secret_and_no_file_contains_it(keyring, home):
    SecretStore().set_secret_blocking("provider/work", "dummy-key", FIRST_URL)
    assert keyring_library.get_password("sayso", "provider/work") == "dummy-key"
    assert [path.read_text() for path in home.rglob("*") if path.is_file()] == [FIRST_URL]
    SecretStore().delete_secret_blocking("provider/work")
    assert not any(path.is_file() for path in home.rglob("*"))


@pytest.mark.parametrize("failure", [OSError, SystemExit], ids=["keyring error", "crash"])
def test_a_failed_replacement_does_not_bind_the_old_secret_to_the_new_address(keyring, monkeypatch, failure):
    def fail_write(*arguments):
        raise failure

    SecretStore().set_secret_blocking("provider/work", "dummy-key", FIRST_URL)
    monkeypatch.setattr(type(keyring_library.get_keyring()), "set_password", fail_write)
    with pytest.raises((KeyringError, SystemExit)):
        SecretStore().set_secret_blocking("provider/work", "new-dummy-key", SECOND_URL)
    with pytest.raises(AddressMismatchError):
        SecretStore().get_for_address_blocking("provider/work", SECOND_URL)
    if failure is OSError:
        assert SecretStore().get_for_address_blocking("provider/work", FIRST_URL) == "dummy-key"


PROVIDER = ProviderSettings(base_url=f"{FIRST_URL}/v1")
ACCOUNT = MailAccountSettings("me@example.org", imap="imaps://first.example", oauth="google", client_id="id")
LOCAL_SERVER = McpServerSettings(command="npx", args=("first-server",))
REMOTE_SERVER = McpServerSettings(url=f"{FIRST_URL}/mcp")


@pytest.mark.parametrize(
    ("get_address", "section", "changes", "is_same"),
    [
        (get_provider_address, PROVIDER, {"base_url": "https://FIRST.example/v1/", "timeout": 5}, True),
        (get_provider_address, PROVIDER, {"base_url": "http://first.example/v1"}, False),
        (get_provider_address, PROVIDER, {"base_url": f"{FIRST_URL}/other/v1"}, False),
        (get_provider_address, ProviderSettings("openai"), {"kind": "anthropic"}, False),
        (get_mail_address, ACCOUNT, {"imap": "imaps://first.example:993", "name": "Me"}, True),
        (get_mail_address, ACCOUNT, {"smtp": "smtp://second.example"}, False),
        (get_mail_address, ACCOUNT, {"token_url": SECOND_URL}, False),
        (get_mail_address, ACCOUNT, {"oauth": "microsoft"}, False),
        (get_mail_address, MailAccountSettings("me@first.example"), {"address": "me@second.example"}, False),
        (get_mcp_address, REMOTE_SERVER, {"url": "https://me:dummy@first.example/sse"}, True),
        (get_mcp_address, REMOTE_SERVER, {"url": f"{FIRST_URL}:8443/mcp"}, False),
        (get_mcp_address, LOCAL_SERVER, {"env": {"LOG_LEVEL": "debug", "SECURITY": "on"}}, True),
        (get_mcp_address, LOCAL_SERVER, {"env": {"API_HOST": "second.example"}}, False),
        (get_mcp_address, LOCAL_SERVER, {"args": ("second-server",)}, False),
    ],
)
def test_the_address_changes_only_with_the_recipient(get_address, section, changes, is_same):
    assert (get_address(section) == get_address(replace(section, **changes))) == is_same


async def test_a_provider_key_is_not_sent_to_an_edited_base_url(harness, keyring):
    assert harness.run_cli("key", "set", "provider/compatible", stdin="dummy-key").returncode == 0
    with ModelServer() as other_server:
        other_server.api_key = "dummy-key"
        other_server.enqueue_steps("Hello.")
        harness.configure_settings(providers={"compatible": {"base_url": f"{other_server.url}/v1"}})
        result = await harness.run_turn("Hello.")
        assert result.reason == "error"
        assert f"was saved for {harness.server.url}/v1" in result.notices[-1].text

        assert harness.run_cli("key", "set", "provider/compatible", stdin="dummy-key").returncode == 0
        await harness.restart_app()
        assert (await harness.run_turn("Hello.")).reason == "answer"


@pytest.mark.parametrize("uses_oauth", [False, True])
async def test_a_mail_secret_is_not_sent_to_an_edited_server(harness, mail, uses_oauth):
    settings = mail.server.oauth.build_settings() if uses_oauth else {}
    mail.install_account(harness, **settings)
    if uses_oauth:
        oauth.save_tokens(SecretStore(), "mail/home", oauth.OAuthTokens("dummy-refresh-token"))
    await harness.run_tool_calls(build_call("search_mail"))
    with FakeSite() as site:
        changes = {"token_url": f"{site.url}/token"} if uses_oauth else {"imap": site.url.replace("http", "imaps")}
        harness.configure_settings(mail={"home": mail.build_settings(**settings | changes)})
        assert "mail/home was saved for" in (await harness.run_tool_calls(build_call("search_mail"))).results[0].content
        assert not site.requests


async def test_a_search_key_is_not_sent_to_an_edited_base_url(harness, keyring):
    harness.configure_settings(web={"search": "brave"})
    assert harness.run_cli("key", "set", "web/brave", stdin=DUMMY_SEARCH_KEY).returncode == 0
    with FakeSearchService("brave") as service:
        harness.configure_settings(web={"search": "brave", "base_url": service.url})
        result = (await harness.run_tool_calls(build_call("web_search", query="tea"))).results[0]
        assert "saved for the default brave address" in result.content
        assert not service.requests


@pytest.mark.parametrize(
    ("secret_name", "settings"),
    [
        ("mcp/notes", {}),
        ("mcp/notes/TOKEN", {"headers": {"X-Token": "${key:TOKEN}"}}),
    ],
)
async def test_an_mcp_secret_is_not_sent_to_an_edited_url(harness, keyring, secret_name, settings):
    with FakeSite() as first_site, FakeSite() as second_site:
        harness.configure_settings(mcp={"notes": settings | {"url": first_site.url}})
        assert harness.run_cli("key", "set", secret_name, stdin="dummy-token").returncode == 0
        for site in (second_site, first_site):
            await connect_mcp_servers(harness, notes=settings | {"url": site.url})
        assert any("dummy-token" in str(request.headers) for request in first_site.requests)
        assert not any("dummy-token" in str(request.headers) for request in second_site.requests)


@pytest.mark.parametrize("action", ["delete", "set"])
def test_deleting_or_replacing_a_mail_secret_removes_its_oauth_tokens(cli_harness, keyring, action):
    secret_store = SecretStore()
    oauth.save_tokens(secret_store, "mail/home", oauth.OAuthTokens("dummy-refresh-token" * 100))
    chunk_names = oauth._list_chunk_names(secret_store, "mail/home")
    assert len(chunk_names) == 2
    assert cli_harness.run_cli("key", action, "mail/home", stdin="dummy-password").returncode == 0
    assert [secret_store.get_secret_blocking(name) for name in chunk_names] == [None, None]
    assert secret_store.get_secret_blocking("mail/home") == ("dummy-password" if action == "set" else None)


def test_deleting_an_mcp_token_also_ends_the_sign_in(cli_harness, keyring):
    SecretStore().set_secret_blocking("mcp/notes/sign-in", "dummy-encryption-key")
    assert cli_harness.run_cli("key", "delete", "mcp/notes").returncode == 0
    assert SecretStore().get_secret_blocking("mcp/notes/sign-in") is None
