"""Real mail servers on loopback: Dovecot for IMAP and aiosmtpd for SMTP, both with TLS and a login.

from tests.support.mail_fixtures import mail as mail

async def test_example(harness, mail):  # the account "home" is set up, with its password in the keyring
    mail.add_messages(build_mail("Hello", files={"a.txt": b"a"}))
    before = mail.take_snapshot()
    ...
    assert mail.take_snapshot() == before
"""

import asyncio
import base64
import email
import email.policy
import hashlib
import imaplib
import itertools
import json
import logging
import os
import re
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.message import EmailMessage
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
import trustme
from aiosmtpd.smtp import SMTP, AuthResult

from desktop.settings.secret_store import SecretStore
from tests.support.keyring_fixtures import run_process
from tests.support.model_steps import build_call

ADDRESS = "me@example.org"
PASSWORD = 'dummy pässword "1"'
SPECIAL_USE_FOLDERS = {
    "Sent": r"\Sent",
    "Drafts": r"\Drafts",
    "Trash": r"\Trash",
    "Archive": r"\Archive",
    "Junk": r"\Junk",
}
# MailServer options: no extensions or special-use folders, and a quota of one message.
MINIMAL_SERVER_OPTIONS = {"folders": {}, "config": "imap_capability = IMAP4rev1\n"}
TINY_QUOTA_SERVER_OPTIONS = {
    "config": "mail_plugins = quota\nplugin {\n  quota = maildir\n  quota_rule = *:messages=1\n}\n"
}
_id_counter = itertools.count(1)
logging.getLogger("mail.log").disabled = True

DOVECOT_CONFIG_TEMPLATE = """
base_dir = {directory}/run
state_dir = {directory}/state
log_path = {directory}/dovecot.log
protocols = imap
listen = 127.0.0.1
default_internal_user = {user}
default_internal_group = {group}
default_login_user = {user}
first_valid_uid = 1
ssl = required
ssl_cert = <{directory}/server.pem
ssl_key = <{directory}/server.pem
auth_mechanisms = plain login xoauth2
auth_failure_delay = 0
mail_fsync = never
mail_location = maildir:{directory}/mail/%u
passdb {{
  driver = oauth2
  mechanisms = xoauth2
  args = {directory}/oauth2.conf
}}
passdb {{
  driver = passwd-file
  mechanisms = plain login
  args = {directory}/users/%u
}}
userdb {{
  driver = static
  args = uid={user} gid={group} home={directory}/mail/%u allow_all_users=yes
}}
namespace inbox {{
  inbox = yes
  separator = /
{mailbox_config}}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  service_count = 0
  inet_listener imap {{
    port = {imap}
  }}
  inet_listener imaps {{
    port = {imaps}
  }}
}}
"""


def build_mail(
    subject="Hello", body="Some words.", sender="Ann <ann@example.com>", html="", files=None, date=None, **extra_headers
):
    """Return a message's bytes, dated after the previous one. In `extra_headers`, "_" in a name stands for "-"."""
    number = next(_id_counter)
    message = EmailMessage(email.policy.SMTP)
    date = date or datetime(2026, 1, 5, 9, tzinfo=UTC) + timedelta(seconds=number)  # one day for a whole run
    headers = {"from": sender, "to": ADDRESS, "subject": subject, "date": format_datetime(date)}
    for name, value in (headers | {"message_id": f"<{number}@example.com>"} | extra_headers).items():
        if value:
            message[name.replace("_", "-").title()] = value
    message.set_content(body or html, subtype="plain" if body else "html")
    if body and html:
        message.add_alternative(html, subtype="html")
    for name, data in (files or {}).items():
        message.add_attachment(data, maintype="application", subtype="octet-stream", filename=name)
    return message.as_bytes()


def extract_mail_ids(result):
    return re.findall(r"^id=(\S+)", result, re.MULTILINE)


async def run_mail_search(harness, query="", **options):
    """Run `search_mail` and return the result text."""
    return (await harness.run_tool_calls(build_call("search_mail", query=query, **options))).results[0].content


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@dataclass
class StoredMessage:
    """A message in an IMAP folder, or one that the SMTP server accepted."""

    data: bytes
    flags: frozenset = frozenset()
    uid: int = 0
    recipients: tuple = ()

    @property
    def message(self):
        return email.message_from_bytes(self.data, policy=email.policy.default)

    @property
    def subject(self):
        return str(self.message["subject"])

    @property
    def body(self):
        return self.message.get_body(("plain",)).get_content().replace("\r\n", "\n")

    @property
    def attachments(self):
        return {part.get_filename(): part.get_payload(decode=True) for part in self.message.iter_attachments()}


class Mailbox:
    """One user's account, accessed through an IMAP connection that is independent of Sayso."""

    def __init__(self, server, username=""):
        self.server = server
        self.username = username or f"user{next(_id_counter)}@example.org"
        self.sent = []  # messages that the SMTP server accepted from this user
        self.refused_recipients = set()  # addresses that the SMTP server rejects
        self.auth_refusal = ""  # if set, the SMTP server's reply to a login
        self.on_data = None  # called with each submitted message; may return an SMTP reply, or "drop" to disconnect
        self.maildir = server.directory / "mail" / self.username
        (server.directory / "users" / self.username).write_text(f"{self.username}:{{PLAIN}}{PASSWORD}\n", "utf-8")
        (server.directory / "users" / self.username).chmod(0o644)
        server.mailboxes[self.username] = self
        self._imap = None

    def build_settings(self, **overrides):
        """Return the account's table for settings.toml, with `overrides` applied."""
        return {
            "address": ADDRESS,
            "username": self.username,
            "imap": f"imaps://127.0.0.1:{self.server.ports['imaps']}",
            "smtp": f"smtp://127.0.0.1:{self.server.ports['smtp']}",
            "ca_file": str(self.server.ca_file),
            "send_delay": 0,
        } | overrides

    def install_account(self, harness, name="home", /, **overrides):
        """Add the account to the settings and store its password. Requires the `keyring` fixture."""
        harness.configure_settings(mail=harness.settings.get("mail", {}) | {name: self.build_settings(**overrides)})
        SecretStore().set_secret_blocking(f"mail/{name}", PASSWORD)
        return self

    @property
    def imap(self):
        if not self._imap:
            self._imap = imaplib.IMAP4_SSL(
                "127.0.0.1", self.server.ports["imaps"], ssl_context=self.server.client_tls_context
            )
            self._imap.authenticate("PLAIN", lambda _: f"\0{self.username}\0{PASSWORD}".encode())
        return self._imap

    def add_messages(self, *messages, folder="INBOX", flags=""):
        self.imap.create(f'"{folder}"')
        for data in messages:
            status, reply = self.imap.append(f'"{folder}"', f"({flags})", None, data)
            assert status == "OK", reply

    def bulk_load_inbox(self, messages):
        """Write `messages` directly to the inbox's maildir, which is faster than APPEND."""
        self.imap.select("INBOX", readonly=True)
        for number, data in enumerate(messages):
            name = f"{1_700_000_000 + number}.M{next(_id_counter)}.test,S={len(data)},W={len(data)}:2,"
            path = self.maildir / "cur" / name
            path.write_bytes(data)
            path.chmod(0o644)
        self.imap.select("INBOX", readonly=True)

    def list_folders(self):
        lines = [line.decode() for line in self.imap.list()[1] if b"Noselect" not in line]
        return sorted(re.split(r' "[./]" ', line)[1].strip('"') for line in lines)

    def list_messages(self, folder="INBOX"):
        if self.imap.select(f'"{folder}"', readonly=True)[1] == [b"0"]:
            return []
        messages = []
        for metadata, data in (item for item in self.imap.fetch("1:*", "(UID FLAGS BODY.PEEK[])")[1] if len(item) == 2):
            flags = frozenset(flag.decode() for flag in imaplib.ParseFlags(metadata)) - {"\\Recent"}
            messages.append(StoredMessage(data, flags, int(re.search(rb"UID (\d+)", metadata)[1])))
        return messages

    def list_subjects(self, folder="INBOX"):
        return sorted(message.subject for message in self.list_messages(folder))

    def take_snapshot(self):
        """Return each folder's messages and flags. UIDs are omitted, because a move changes them permanently."""
        return {
            folder: sorted((message.data, sorted(message.flags)) for message in self.list_messages(folder))
            for folder in self.list_folders()
        }

    def move_message(self, subject, source, target):
        (uid,) = [message.uid for message in self.list_messages(source) if message.subject == subject]
        self.imap.select(f'"{source}"')
        assert self.imap.uid("MOVE", str(uid), f'"{target}"')[0] == "OK"

    def reset_uid_validity(self, folder):
        """Give a folder a new UIDVALIDITY, as restoring it from a backup does."""
        self.server.run_doveadm(
            "mailbox", "update", "-u", self.username, "--uid-validity", str(next(_id_counter)), folder
        )

    def drop_connections(self):
        self.close()
        self.server.run_doveadm("kick", self.username)

    def close(self):
        if self._imap:
            self._imap.shutdown()
        self._imap = None


class MailServer(ExitStack):
    """Runs IMAP, SMTP and OAuth servers. `folders` maps names to special uses, and `config` extends Dovecot's."""

    def __init__(self, folders=SPECIAL_USE_FOLDERS, config=""):
        super().__init__()
        self.folders = folders
        self.config = config
        self.mailboxes = {}
        self.ports = {}

    def create_mailbox(self, username=""):
        mailbox = Mailbox(self, username)
        self.callback(mailbox.close)
        return mailbox

    def run_doveadm(self, *arguments):
        subprocess.run(["doveadm", "-c", self.directory / "dovecot.conf", *arguments], capture_output=True, check=False)

    def __enter__(self):
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)))
        authority = trustme.CA()
        self.ca_file = self.directory / "ca.pem"
        certificate = authority.issue_cert("127.0.0.1", "localhost")
        authority.cert_pem.write_to_path(self.ca_file)
        certificate.private_key_and_cert_chain_pem.write_to_path(self.directory / "server.pem")
        self.client_tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.configure_trust(self.client_tls_context)
        certificate.configure_cert(tls)
        try:
            self.oauth = self.enter_context(serve_in_background(OAuthServer()))
            self._start_smtp(tls)
            self._start_dovecot()
        except BaseException:
            self.close()
            raise
        return self

    def _start_dovecot(self):
        import grp
        import pwd

        owner = pwd.getpwnam("nobody") if os.getuid() == 0 else pwd.getpwuid(os.getuid())
        self.ports |= {"imap": find_free_port(), "imaps": find_free_port()}
        mailbox_config = "".join(
            f'  mailbox "{name}" {{\n    special_use = {special_use}\n    auto = subscribe\n  }}\n'
            for name, special_use in self.folders.items()
        )
        template_values = {
            "directory": self.directory,
            "user": owner.pw_name,
            "group": grp.getgrgid(owner.pw_gid).gr_name,
            "mailbox_config": mailbox_config,
        }
        (self.directory / "dovecot.conf").write_text(
            DOVECOT_CONFIG_TEMPLATE.format(**template_values, **self.ports) + self.config
        )
        (self.directory / "oauth2.conf").write_text(
            f"introspection_mode = post\nintrospection_url = {self.oauth.url}/introspect\n"
            "username_attribute = email\nactive_attribute = active\nactive_value = true\n"
        )
        for name in ("users", "mail"):
            (self.directory / name).mkdir()
        for path in (self.directory, *self.directory.iterdir()):
            os.chown(path, owner.pw_uid, owner.pw_gid)
        executable = shutil.which("dovecot", path=f"{os.environ['PATH']}:/usr/sbin")
        assert executable, "the mail tests need Dovecot: install dovecot-imapd"
        identity = {"user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": []} if os.getuid() == 0 else {}
        dovecot = self.enter_context(run_process([executable, "-F", "-c", self.directory / "dovecot.conf"], **identity))
        self.callback(lambda: [mailbox.close() for mailbox in self.mailboxes.values()])
        while True:
            assert dovecot.poll() is None, "Dovecot did not start"
            try:
                return imaplib.IMAP4("127.0.0.1", self.ports["imap"], 60).shutdown()
            except ConnectionError:
                time.sleep(0.01)

    def _start_smtp(self, tls):
        """Listen on three ports: STARTTLS, implicit TLS and plaintext."""
        listener_options = {
            "smtp": ({"tls_context": tls, "require_starttls": True}, None),
            "smtps": ({"auth_require_tls": False}, tls),
            "clear": ({"auth_require_tls": False}, None),
        }
        loop = asyncio.SelectorEventLoop()
        sessions = []
        handler = _SmtpHandler(self)
        common_options = {
            "hostname": "test-server",
            "authenticator": handler.check_credentials,
            "enable_SMTPUTF8": True,
            "loop": loop,
        }

        async def start_listener(options, context):
            def create_session():
                sessions.append(SMTP(handler, data_size_limit=30_000_000, **common_options, **options))
                return sessions[-1]

            return await loop.create_server(create_session, "127.0.0.1", 0, ssl=context)

        async def stop_listeners():
            for listener in listeners.values():
                listener.close()
            for session in sessions:
                if session.transport:
                    session.transport.abort()
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        listeners = {
            name: asyncio.run_coroutine_threadsafe(start_listener(*listener_options[name]), loop).result()
            for name in listener_options
        }
        self.ports |= {name: listener.sockets[0].getsockname()[1] for name, listener in listeners.items()}
        self.callback(loop.close)
        self.callback(thread.join)
        self.callback(loop.call_soon_threadsafe, loop.stop)
        self.callback(lambda: asyncio.run_coroutine_threadsafe(stop_listeners(), loop).result())


class _SmtpHandler:
    def __init__(self, server):
        self.server = server

    def check_credentials(self, smtp, session, envelope, mechanism, credentials):
        mailbox = self.server.mailboxes.get(credentials.login.decode())
        if mailbox and mailbox.auth_refusal:
            return AuthResult(success=False, handled=False, message=mailbox.auth_refusal)
        is_valid = bool(mailbox) and credentials.password == PASSWORD.encode()
        return AuthResult(success=is_valid, handled=False, auth_data=mailbox)

    async def auth_XOAUTH2(self, smtp, arguments):
        credentials = base64.b64decode(arguments[1]) if len(arguments) > 1 else await smtp.challenge_auth("")
        user, token = re.fullmatch("user=(.*)\1auth=Bearer (.*)\1\1", credentials.decode()).groups()
        if self.server.oauth.access_tokens.get(token) != user:
            await smtp.challenge_auth('{"status":"401"}')
            return AuthResult(success=False, handled=False)
        return AuthResult(success=True, auth_data=self.server.mailboxes[user])

    async def handle_RCPT(self, smtp, session, envelope, address, options):
        if not session.authenticated:
            return "530 5.7.0 Authentication required"
        if address in session.auth_data.refused_recipients:
            return "550 5.1.1 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, smtp, session, envelope):
        mailbox = session.auth_data
        message = StoredMessage(envelope.original_content, recipients=tuple(envelope.rcpt_tos))
        reply = (mailbox.on_data and mailbox.on_data(message)) or "250 OK"
        if reply[0] not in "45":
            mailbox.sent.append(message)
        if reply == "drop":
            smtp.transport.abort()
        return reply


class OAuthServer(ThreadingHTTPServer):
    """A fake OAuth provider. It requires PKCE, accepts each code and refresh token once, and issues long tokens."""

    CLIENT_ID = "dummy-client"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _OAuthHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.codes = {}
        self.refresh_tokens = {}
        self.access_tokens = {}
        self.user = None  # the user who signs in next; None denies access

    def build_settings(self):
        urls = {"authorize_url": f"{self.url}/authorize", "token_url": f"{self.url}/token"}
        return {"oauth": "microsoft", "client_id": self.CLIENT_ID, **urls}


class _OAuthHandler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        parameters = dict(parse_qsl(urlsplit(self.path).query))
        server = self.server
        if (parameters["client_id"], parameters["response_type"], parameters["code_challenge_method"]) != (
            server.CLIENT_ID,
            "code",
            "S256",
        ):
            return self._send_json(400, {"error": "invalid_request"})
        server.codes[code := os.urandom(8).hex()] = (parameters["code_challenge"], parameters["redirect_uri"])
        outcome = {"code": code} if server.user else {"error": "access_denied"}
        self.send_response(302)
        self.send_header(
            "Location", f"{parameters['redirect_uri']}/?{urlencode(outcome | {'state': parameters['state']})}"
        )
        self.end_headers()

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
        server = self.server
        if self.path == "/introspect":
            user = server.access_tokens.get(form["token"])
            return self._send_json(200, {"active": "true", "email": user} if user else {"active": "false"})
        if form["grant_type"] == "refresh_token":
            user = server.refresh_tokens.pop(form["refresh_token"], None)
        else:
            code_challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(
                b"="
            )
            user = (
                server.codes.pop(form["code"], None) == (code_challenge.decode(), form["redirect_uri"]) and server.user
            )
        if not user or form["client_id"] != server.CLIENT_ID:
            return self._send_json(400, {"error": "invalid_grant", "error_description": "The grant has expired."})
        access_token = os.urandom(100).hex()
        refresh_token = os.urandom(1000).hex()
        server.access_tokens[access_token] = server.refresh_tokens[refresh_token] = user
        self._send_json(200, {"access_token": access_token, "refresh_token": refresh_token, "expires_in": 3600})

    def _send_json(self, status, value):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data := json.dumps(value).encode())))
        self.end_headers()
        self.wfile.write(data)


@contextmanager
def serve_in_background(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def get_shared_server(config, options):
    """Return the session-wide server for `options`. Servers are shared because Dovecot takes a second to stop."""
    servers = vars(config).setdefault("mail_servers", {})
    key = repr(options)
    if key not in servers:
        servers[key] = MailServer(**options).__enter__()
        config.add_cleanup(servers[key].close)
    return servers[key]


@pytest.fixture
def mail(request, cli_harness, keyring):
    """An empty mailbox, set up as the account "home". Parametrize it indirectly with MailServer's options."""
    mailbox = get_shared_server(request.config, getattr(request, "param", {})).create_mailbox()
    yield mailbox.install_account(cli_harness)
    mailbox.close()
