"""A TLS proxy in front of Dovecot that imitates the documented quirks of hosted mail providers, and counts traffic."""

import email
import email.policy
import re
import select
import socket
import socketserver
import ssl
import time
import zlib
from contextlib import contextmanager, suppress

from tests.support.mail_fixtures import serve_in_background

_LITERAL_PATTERN = re.compile(rb"\{(\d+)\}\r\n\Z")
_TEXT_KEY_PATTERN = re.compile(rb'\b(TEXT|BODY|SUBJECT|FROM|TO|CC) (?:"([^"]*)"|\{\d+\}\r\n([^\s()]+))')
_HEADER_PRESENCE_PATTERN = re.compile(rb'HEADER \S+ ""')
_REPLY_HEADER_PATTERN = re.compile(rb'HEADER (?:References|In-Reply-To) "[^"]*"', re.IGNORECASE)


class RefusalError(Exception):
    """The provider answers the command with NO and this text."""


class StandardProvider:
    """Forwards every command unchanged. One instance serves one connection."""

    added_capabilities = b""
    removed_capabilities = ()

    def __init__(self, upstream):
        self.upstream = upstream

    def rewrite_command(self, command):
        """Return the command to forward, without its tag, or raise RefusalError."""
        return command

    def rewrite_response(self, command, line):
        return line

    def list_messages(self):
        """Return the source of each message in the selected folder, by UID."""
        lines = self.upstream.run_command(b"p UID FETCH 1:* (UID BODY.PEEK[])\r\n")[:-1]
        return {
            int(match[1]): match[2]
            for line in lines
            if (match := re.search(rb"UID (\d+) BODY\[\] \{\d+\}\r\n(.*)\)\r\n", line, re.DOTALL))
        }

    def build_uid_criteria(self, predicate):
        uids = b",".join(b"%d" % uid for uid, source in self.list_messages().items() if predicate(source))
        return b"UID " + uids if uids else b"NOT ALL"


def parse_source(source):
    return email.message_from_bytes(source, policy=email.policy.default)


def is_search(command):
    return command.startswith((b"UID SEARCH", b"UID SORT"))


class GmailProvider(StandardProvider):
    """Matches whole words, has its own search and thread ids, and finds nothing by References or header presence."""

    added_capabilities = b" X-GM-EXT-1"
    removed_capabilities = (b"SORT",)

    def rewrite_command(self, command):
        if not is_search(command):
            return command.replace(b"X-GM-THRID", b"RFC822.SIZE")
        for pattern, replacement in (
            (_HEADER_PRESENCE_PATTERN, b"NOT ALL"),
            (_REPLY_HEADER_PATTERN, b"NOT ALL"),
            (_TEXT_KEY_PATTERN, self._match_whole_words),
            (rb'X-GM-RAW "has:attachment"', self._match_attachments),
            (rb"X-GM-THRID (\d+)", self._match_thread),
        ):
            command = re.sub(pattern, replacement, command)
        return command

    def rewrite_response(self, command, line):
        if b"X-GM-THRID" in command and (match := re.search(rb"FETCH \(UID (\d+)", line)):
            thread_id = self._compute_thread_id(self.list_messages()[int(match[1])])
            return re.sub(rb"RFC822.SIZE \d+", b"X-GM-THRID %d" % thread_id, line)
        return line

    def _match_whole_words(self, match):
        def has_words(source):
            message = parse_source(source)
            key = match[1].decode()
            body = message.get_body(("plain", "html")).get_content()
            text = {"BODY": body, "TEXT": f"{message.values()} {body}"}.get(key) or str(message[key])
            return re.search(rf"(?i)\b{re.escape((match[2] or match[3]).decode())}\b", text)

        return self.build_uid_criteria(has_words)

    def _match_attachments(self, match):
        return self.build_uid_criteria(lambda source: list(parse_source(source).iter_attachments()))

    def _match_thread(self, match):
        return self.build_uid_criteria(lambda source: self._compute_thread_id(source) == int(match[1]))

    def _compute_thread_id(self, source):
        message = parse_source(source)
        return zlib.crc32((message["references"] or message["message-id"]).split()[0].encode())


class OutlookProvider(StandardProvider):
    """Refuses UTF-8 searches, finds nothing by References, has no special-use flags, and cannot open Calendar."""

    removed_capabilities = (b"SORT", b"SPECIAL-USE")

    def rewrite_command(self, command):
        if is_search(command) and b"UTF-8" in command:
            raise RefusalError("[BADCHARSET (US-ASCII)] The specified charset is not supported.")
        if command.startswith(b'EXAMINE "Calendar"'):
            raise RefusalError("The folder cannot be opened.")
        return _REPLY_HEADER_PATTERN.sub(b"NOT ALL", command) if is_search(command) else command

    def rewrite_response(self, command, line):
        return re.sub(rb" ?\\(Sent|Drafts|Trash|Archive|Junk)", b"", line) if line.startswith(b"* LIST") else line


class ICloudProvider(StandardProvider):
    """Has no MOVE extension."""

    removed_capabilities = (b"MOVE", b"SPECIAL-USE")

    def rewrite_command(self, command):
        if command.startswith(b"UID MOVE"):
            raise RefusalError("Parse Error")
        return command


class YahooProvider(StandardProvider):
    """Fails a search for replies, and finds nothing by SENTBEFORE."""

    added_capabilities = b" XYMHIGHESTMODSEQ"
    removed_capabilities = (b"SORT",)

    def rewrite_command(self, command):
        if is_search(command) and _REPLY_HEADER_PATTERN.search(command):
            raise RefusalError("[SERVERBUG] UID SEARCH Server error - Please try again later")
        return re.sub(rb"SENTBEFORE [\w-]+", b"NOT ALL", command)


class ProtonProvider(StandardProvider):
    """Compares undecoded bytes, matches every message by header presence, and keeps folders below Folders/."""

    removed_capabilities = (b"SORT",)

    def rewrite_command(self, command):
        if command.startswith(b"CREATE") and not re.match(rb'CREATE "(Folders|Labels)/', command):
            raise RefusalError("invalid mailbox name: operation not allowed")
        if not is_search(command):
            return command
        if b"SENT" in command and not all(b"Date: " in source for source in self.list_messages().values()):
            raise RefusalError("failed to parse the date")
        return _TEXT_KEY_PATTERN.sub(self._match_bytes, _HEADER_PRESENCE_PATTERN.sub(b"ALL", command))

    def rewrite_response(self, command, line):
        if command.startswith(b"LIST") and not line.startswith(b"*"):
            return b'* LIST (\\Noselect) "/" Folders\r\n* LIST (\\Noselect) "/" Labels\r\n' + line
        return line

    def _match_bytes(self, match):
        return self.build_uid_criteria(lambda source: (match[2] or match[3]).lower() in source.lower())


class NetEaseProvider(StandardProvider):
    """163.com refuses to open a folder until the client has sent ID."""

    removed_capabilities = (b"SORT", b"MOVE")
    is_identified = False

    def rewrite_command(self, command):
        self.is_identified |= command.startswith(b"ID (")
        if command.startswith((b"SELECT", b"EXAMINE")) and not self.is_identified:
            raise RefusalError("SELECT Unsafe Login. Please contact the provider for help")
        return command


PROVIDERS = {
    "standard": StandardProvider,
    "gmail": GmailProvider,
    "outlook": OutlookProvider,
    "icloud": ICloudProvider,
    "yahoo": YahooProvider,
    "proton": ProtonProvider,
    "163": NetEaseProvider,
}


class _ImapStream:
    """One side of a proxied connection."""

    def __init__(self, connection):
        self.connection = connection
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.buffer = bytearray()

    def has_pending_data(self):
        return bool(self.buffer or self.connection.pending() or select.select([self.connection], [], [], 0)[0])

    def read_line(self, on_literal=lambda: None):
        """Return one line, including its literals."""
        line = b""
        while True:
            while (end := self.buffer.find(b"\n")) < 0:
                self._receive()
            line += (segment := self._take(end + 1))
            if not (literal := _LITERAL_PATTERN.search(segment)):
                return line
            on_literal()
            while len(self.buffer) < int(literal[1]):
                self._receive()
            line += self._take(int(literal[1]))

    def run_command(self, data):
        """Send `data`, and return the response lines up to a tagged response or a continuation request."""
        self.connection.sendall(re.sub(rb"\{(\d+)\}\r\n", rb"{\1+}\r\n", data))
        lines = [self.read_line()]
        while lines[-1].startswith(b"* "):
            lines.append(self.read_line())
        return lines

    def _take(self, byte_count):
        data = bytes(self.buffer[:byte_count])
        del self.buffer[:byte_count]
        return data

    def _receive(self):
        if not (data := self.connection.recv(1 << 16)):
            raise ConnectionError("the peer closed the connection")
        self.buffer += data


class _ProxyHandler(socketserver.BaseRequestHandler):
    def handle(self):
        mail_server = self.server.mail_server
        with (
            suppress(OSError),
            self.server.tls_context.wrap_socket(self.request, server_side=True) as client_socket,
            socket.create_connection(("127.0.0.1", mail_server.ports["imaps"])) as plain_socket,
            mail_server.client_tls_context.wrap_socket(plain_socket, server_hostname="127.0.0.1") as upstream_socket,
        ):
            self.client = _ImapStream(client_socket)
            upstream = _ImapStream(upstream_socket)
            provider = self.server.provider_class(upstream)
            self._reply(upstream.read_line())
            while True:
                tag, _, command = self.client.read_line(lambda: self._reply(b"+ OK\r\n")).partition(b" ")
                try:
                    lines = upstream.run_command(tag + b" " + provider.rewrite_command(command))
                except RefusalError as error:
                    lines = [tag + f" NO {error}\r\n".encode()]
                while lines[-1].startswith(b"+"):
                    self._reply(lines[-1])
                    lines = upstream.run_command(self.client.read_line())
                if command.startswith(b"CAPABILITY"):
                    names = (name for name in lines[0].split() if name not in provider.removed_capabilities)
                    lines[0] = b" ".join(names) + provider.added_capabilities + b"\r\n"
                self._reply(b"".join(provider.rewrite_response(command, line) for line in lines))

    def _reply(self, data):
        if not self.client.has_pending_data():  # the client is waiting for this reply before it sends more
            self.server.round_trip_count += 1
            time.sleep(self.server.latency_seconds)
        self.server.downloaded_bytes += len(data)
        self.client.connection.sendall(data)


class ImapProxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, mail_server, provider_name="standard", latency_seconds=0):
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        self.mail_server = mail_server
        self.provider_class = PROVIDERS[provider_name]
        self.latency_seconds = latency_seconds
        self.url = f"imaps://127.0.0.1:{self.server_address[1]}"
        self.tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls_context.load_cert_chain(mail_server.directory / "server.pem")
        self.reset_counters()

    def reset_counters(self):
        self.round_trip_count = 0
        self.downloaded_bytes = 0


@contextmanager
def imitate_provider(harness, mailbox, provider_name):
    """Route the account "home" through a proxy that behaves as `provider_name`, and yield the proxy."""
    with serve_in_background(ImapProxy(mailbox.server, provider_name)) as proxy:
        mailbox.install_account(harness, imap=proxy.url)
        yield proxy
