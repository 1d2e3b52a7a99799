import ssl
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from dns import rdata

from desktop.agent.tool import ToolError
from desktop.settings.file import SettingsError
from desktop.settings.secret_store import SecretStore
from desktop.tools.mail.accounts import discovery, oauth, setup
from desktop.tools.mail.settings import MailAccountSettings
from desktop.tools.mail.toolbox import MailToolbox
from tests.support.mail_fixtures import (
    MINIMAL_SERVER_OPTIONS,
    PASSWORD,
    build_mail,
    extract_mail_ids,
    find_free_port,
    run_mail_search,
    serve_in_background,
)
from tests.support.mail_fixtures import mail as mail
from tests.support.model_steps import build_call

SEND_ARGUMENTS = {"to": ["bo@example.com"], "subject": "Hi", "body": "Words."}
AUTOCONFIG_XML = """<clientConfig><emailProvider>
<incomingServer type="imap"><hostname>open.example</hostname><port>143</port><socketType>plain</socketType>
</incomingServer>
<incomingServer type="imap"><hostname>in.%EMAILDOMAIN%</hostname><port>993</port><socketType>SSL</socketType>
<username>%EMAILLOCALPART%</username></incomingServer>
<outgoingServer type="smtp"><hostname>out.example</hostname><port>587</port><socketType>STARTTLS</socketType>
</outgoingServer>
</emailProvider></clientConfig>"""


async def get_diagnostic_result(harness):
    (result,) = await (await harness.assistant.get_toolbox(MailToolbox)).run_diagnostics()
    return result


async def test_mail_tools_exist_only_once_there_is_an_account(harness):
    await harness.run_turn("Hi.", "Hello.")
    assert "search_mail" not in harness.server.requests[-1].tools
    harness.configure_settings(mail={"home": {"address": "me@example.org"}})
    assert "has no IMAP server" in await run_mail_search(harness)
    assert "search_mail" in harness.server.requests[-1].tools


@pytest.mark.parametrize("mail", [{}, MINIMAL_SERVER_OPTIONS], indirect=True)
async def test_tls_and_starttls_both_work(harness, mail):
    assert (await get_diagnostic_result(harness)).is_ok
    ports = mail.server.ports
    mail.install_account(harness, imap=f"imap://localhost:{ports['imap']}", smtp=f"smtps://localhost:{ports['smtps']}")
    assert (await get_diagnostic_result(harness)).is_ok


async def test_each_failure_names_its_cause(harness, mail):
    ports = mail.server.ports
    cases = [
        ({"ca_file": ""}, "is not trusted"),
        ({"ca_file": "", "imap": f"imap://127.0.0.1:{ports['imap']}"}, "is not trusted"),
        ({"ca_file": "~/nothing.pem"}, "cannot be used: No such file"),
        ({"imap": f"imaps://127.0.0.1:{find_free_port()}"}, "Connection refused"),
        ({"smtp": f"smtp://127.0.0.1:{find_free_port()}"}, "Connection refused"),
        ({"imap": f"imaps://127.0.0.1:{ports['imap']}"}, "may want STARTTLS"),
        ({"smtp": f"smtp://127.0.0.1:{ports['clear']}"}, "does not offer STARTTLS"),
    ]
    for overrides, expected_text in cases:
        mail.install_account(harness, **overrides)
        assert expected_text in (await get_diagnostic_result(harness)).message
    mail.install_account(harness)
    assert (await get_diagnostic_result(harness)).is_ok
    SecretStore().set_secret_blocking("mail/home", "wrong-dummy")
    (result,) = (await harness.run_tool_calls(build_call("send_mail", **SEND_ARGUMENTS))).results
    assert "Not sent" in result.content
    assert "refused the login" in result.content
    assert "wrong-dummy" not in result.content
    await harness.restart_app()
    assert "The password may be wrong" in await run_mail_search(harness)
    SecretStore().delete_secret_blocking("mail/home")
    assert "sayso key set mail/home" in await run_mail_search(harness)


async def test_an_unresponsive_connection_is_replaced(harness, mail, monkeypatch):
    mail.add_messages(build_mail())
    await run_mail_search(harness)
    (account,) = (await harness.assistant.get_toolbox(MailToolbox)).service.accounts.list_accounts()
    with account.acquire_imap() as imap:
        imap._imap.send(b"x APPEND INBOX {99999+}\r\n")  # the server reads all later commands as message data
    monkeypatch.setattr("desktop.tools.mail.accounts.registry.IDLE_CHECK_AFTER_SECONDS", 0)
    monkeypatch.setattr("desktop.tools.mail.imap.client.CONNECT_TIMEOUT_SECONDS", 2)
    assert extract_mail_ids(await run_mail_search(harness))


async def test_a_dropped_connection_reconnects(harness, mail):
    mail.add_messages(build_mail("a"))
    ids = extract_mail_ids(await run_mail_search(harness))
    mail.drop_connections()
    assert extract_mail_ids(await run_mail_search(harness)) == ids
    mail.drop_connections()
    await harness.run_tool_calls(build_call("organize_mail", ids=ids, action="archive"))
    mail.drop_connections()
    assert await harness.undo_latest_turn() == []
    assert mail.list_subjects() == ["a"]
    assert not any(PASSWORD.encode() in path.read_bytes() for path in (harness.home / ".sayso").glob("*.*"))


@pytest.mark.parametrize(
    "values",
    [
        {"imap": "imap.example.org"},
        {"smtp": "imaps://a"},
        {"imap": "imaps://me:pw@a"},
        {"oauth": "google"},
        {"address": "me"},
    ],
)
async def test_an_invalid_setting_is_named_in_the_error(harness, values):
    harness.configure_settings(mail={"home": values})
    with pytest.raises(SettingsError, match=r"line \d+: mail\.home\."):
        harness.assistant.settings.load_settings()


def sign_in(mail):
    def browse(url):
        threading.Thread(target=lambda: urllib.request.urlopen(url).close(), daemon=True).start()

    return oauth.sign_in(
        MailAccountSettings(**mail.build_settings(**mail.server.oauth.build_settings())), "", browse, threading.Event()
    )


async def test_oauth_sign_in_survives_token_expiry_and_restarts(harness, mail):
    oauth_server = mail.server.oauth
    secret_store = SecretStore()
    mail.install_account(harness, **oauth_server.build_settings()).add_messages(build_mail())
    assert "is not signed in" in await run_mail_search(harness)
    oauth_server.user = mail.username
    setup.store_account_secret(secret_store, "home", sign_in(mail))
    assert extract_mail_ids(await run_mail_search(harness))
    oauth_server.access_tokens.clear()
    await harness.run_tool_calls(build_call("send_mail", **SEND_ARGUMENTS))
    await harness.restart_app()
    assert extract_mail_ids(await run_mail_search(harness))
    assert len(mail.sent) == 1
    chunk_names = oauth._list_chunk_names(secret_store, "mail/home")
    assert len(chunk_names) == 2
    assert all(len(secret_store.get_secret_blocking(chunk_name)) <= 1280 for chunk_name in chunk_names)
    oauth_server.refresh_tokens.clear()
    await harness.restart_app()
    assert "Sign in again" in await run_mail_search(harness)
    setup.delete_account_secrets(secret_store, "home")
    assert not any(map(secret_store.get_secret_blocking, ["mail/home", *chunk_names]))


def test_a_declined_sign_in_raises_an_error(mail):
    mail.server.oauth.user = None
    with pytest.raises(ToolError, match="access_denied"):
        sign_in(mail)


def test_a_preset_needs_no_network():
    account, source = discovery.discover_servers("Ann@iCloud.com")
    assert (account.imap, account.username) == ("imaps://imap.mail.me.com:993", "Ann")
    assert "iCloud" in source
    assert discovery.find_provider_preset(
        MailAccountSettings("me@firm.example", smtp="smtp://smtp.gmail.com:587")
    ).files_sent
    assert not discovery.find_provider_preset(
        MailAccountSettings("me@gmail.com", smtp="smtp://127.0.0.1:2525")
    ).files_sent


@pytest.mark.parametrize(
    ("mx_host", "expected_host"),
    [
        ("ASPMX.L.GOOGLE.COM.", "imap.gmail.com"),
        ("firm-example.mail.protection.outlook.com.", "outlook.office365.com"),
        ("mx.notgoogle.com.", "imap.firm.example"),
    ],
)
def test_a_custom_domain_is_identified_by_its_mx_record(monkeypatch, mx_host, expected_host):
    monkeypatch.setattr(discovery, "AUTOCONFIG_SOURCES", ())
    monkeypatch.setattr("dns.resolver.resolve", lambda *args, **kwargs: [rdata.from_text("IN", "MX", f"1 {mx_host}")])
    assert discovery.discover_servers("me@firm.example")[0].imap == f"imaps://{expected_host}:993"


def test_autoconfig_requires_https_and_tls_servers(mail, monkeypatch):
    class AutoconfigHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(302 if self.path.startswith("/moved") else 200)
            self.send_header("Location", f"http://127.0.0.1:{http_server.server_port}/own/example.net")
            self.end_headers()
            self.wfile.write(AUTOCONFIG_XML.encode() if self.path.endswith("example.net") else b"<html>Not here")

        def log_message(self, *args):
            pass

    https_server = ThreadingHTTPServer(("127.0.0.1", 0), AutoconfigHandler)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(mail.server.directory / "server.pem")
    https_server.socket = tls.wrap_socket(https_server.socket, server_side=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(mail.server.ca_file))
    with (
        serve_in_background(https_server),
        serve_in_background(ThreadingHTTPServer(("127.0.0.1", 0), AutoconfigHandler)) as http_server,
    ):
        lookups = [
            (name, f"https://127.0.0.1:{https_server.server_port}/{name}/{{domain}}") for name in ("moved", "own")
        ]
        monkeypatch.setattr(discovery, "AUTOCONFIG_SOURCES", lookups)
        monkeypatch.setattr(discovery, "resolve_mx_hosts", lambda domain: [])
        expected = MailAccountSettings(
            "me@example.net", "", "me", "imaps://in.example.net:993", "smtp://out.example:587"
        )
        assert discovery.discover_servers("me@example.net") == (expected, "own")
        guessed_account, source = discovery.discover_servers("me@example.org")
        assert (guessed_account.imap, source) == ("imaps://imap.example.org:993", "")
