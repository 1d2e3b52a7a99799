"""One IMAP connection over verified TLS. Its methods block, and it is not thread-safe."""

import imaplib
import re
import ssl
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

from desktop import __version__
from desktop.agent.tool import ToolError
from desktop.tools.mail.errors import (
    ConnectionLostError,
    LoginRefusedError,
    build_connection_error,
    build_no_tls_error,
    format_server_message,
)
from desktop.tools.mail.imap import syntax
from desktop.tools.mail.imap.folders import FolderList, decode_folder_name, encode_folder_name
from desktop.tools.mail.imap.quirks import ServerQuirks
from desktop.tools.mail.imap.syntax import FetchResult, ImapArgument
from desktop.tools.mail.settings import MailServerAddress

CONNECT_TIMEOUT_SECONDS = 15
COMMAND_TIMEOUT_SECONDS = 180  # a server without a search index must scan every message
# Pipelined commands must fit in the socket buffers, or client and server could both block while they write.
MAX_PIPELINE_BYTES = 60_000
_UNSOLICITED_FETCH_ITEMS = {b"UID", b"FLAGS", b"MODSEQ"}

# WORKAROUND: all of a search's hits come on one line, and imaplib has no public setting for its 1 MB line limit.
imaplib._MAXLINE = 50_000_000  # type: ignore[attr-defined]


class FolderNotFoundError(ToolError):
    """The folder does not exist on the server."""


class CommandRefusedError(ToolError):
    """The server answered NO or BAD. The connection is still usable."""


@dataclass(frozen=True)
class MailCredentials:
    """A username with a password or an OAuth bearer token."""

    username: str
    secret: str
    is_bearer_token: bool = False

    @property
    def sasl_exchange(self) -> tuple[str, bytes]:
        """The SASL mechanism and its initial response."""
        if self.is_bearer_token:
            return "XOAUTH2", f"user={self.username}\1auth=Bearer {self.secret}\1\1".encode()
        return "PLAIN", f"\0{self.username}\0{self.secret}".encode()

    def build_refused_error(self, server: MailServerAddress, reply: str) -> LoginRefusedError:
        """Omit `reply` if it quotes the secret, because the error is shown to the model."""
        return LoginRefusedError(server, self.username, "no reason given" if self.secret in reply else reply)

    def __repr__(self) -> str:
        return f"Login({self.username})"


class _ContinuationFeeder:
    """Supplies one line for each continuation request from the server. imaplib requires a bound method for this."""

    def __init__(self, lines: Iterable[bytes]) -> None:
        self._lines = iter(lines)

    def get_next_line(self, prompt: object) -> bytes:
        return next(self._lines, b"")


class ImapConnection:
    """An authenticated IMAP session. Once `is_broken` is set, it must be closed and not reused."""

    def __init__(self, server: MailServerAddress, tls_context: ssl.SSLContext, credentials: MailCredentials) -> None:
        self.server = server
        self.is_broken = False
        self.selected_folder = ""
        self.uid_validity = 0
        self.message_count = 0  # when the folder was selected
        self._is_writable = False
        self._folders: FolderList | None = None
        try:
            if server.uses_starttls:
                self._imap = imaplib.IMAP4(server.host, server.port, CONNECT_TIMEOUT_SECONDS)
            else:
                self._imap = imaplib.IMAP4_SSL(
                    server.host, server.port, ssl_context=tls_context, timeout=CONNECT_TIMEOUT_SECONDS
                )
        except (OSError, UnicodeError, imaplib.IMAP4.error) as error:
            raise build_connection_error(server, error) from None
        try:
            self._log_in(tls_context, credentials)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError | imaplib.IMAP4.error):
                raise build_connection_error(server, error) from None
            raise

    def _log_in(self, tls_context: ssl.SSLContext, credentials: MailCredentials) -> None:
        imap = self._imap
        if self.server.uses_starttls:
            if "STARTTLS" not in imap.capabilities:
                raise build_no_tls_error(self.server)
            imap.starttls(tls_context)
        imap.sock.settimeout(COMMAND_TIMEOUT_SECONDS)
        mechanism, response = credentials.sasl_exchange
        try:
            if credentials.is_bearer_token or "AUTH=PLAIN" in imap.capabilities:
                imap.authenticate(mechanism, _ContinuationFeeder([response]).get_next_line)
            else:
                self._run_with_literals(
                    lambda line: imap.xatom("LOGIN", line),
                    *map(syntax.quote_string, (credentials.username, credentials.secret)),
                )
                imap.state = "AUTH"  # WORKAROUND: `login` cannot send a literal, and `xatom` does not set the state
        except imaplib.IMAP4.abort, ConnectionLostError:
            raise
        except (imaplib.IMAP4.error, ToolError) as error:
            raise credentials.build_refused_error(self.server, format_server_message(error)) from None
        self.capabilities = set(imap.capability()[1][-1].decode("latin-1").upper().split())
        if "ID" in self.capabilities:  # 163.com and 126.com refuse SELECT until the client has named itself
            self._run_command(imap.xatom, "ID", f'("name" "Sayso" "version" "{__version__}")', ignore_failure=True)

    def close(self) -> None:
        """Close the socket without the CLOSE command, which would expunge the selected folder."""
        with suppress(OSError):
            self._imap.shutdown()

    def is_alive(self) -> bool:
        try:
            self._imap.sock.settimeout(CONNECT_TIMEOUT_SECONDS)
            self._run_command(self._imap.noop)
            self._imap.sock.settimeout(COMMAND_TIMEOUT_SECONDS)
        except ToolError, OSError:
            return False
        return True

    @property
    def is_gmail(self) -> bool:
        return "X-GM-EXT-1" in self.capabilities

    @cached_property
    def quirks(self) -> ServerQuirks:
        return ServerQuirks(
            is_yahoo="XYMHIGHESTMODSEQ" in self.capabilities or self.server.host.endswith((".yahoo.com", ".aol.com")),
            matches_whole_words=self.is_gmail,
            has_gmail_search=self.is_gmail,
            searches_encoded_bytes=self.list_folders().is_proton,
        )

    def list_folders(self, *, refresh: bool = False) -> FolderList:
        if refresh or not self._folders:
            listing = [syntax.parse_response([line]) for line in self._run_command(self._imap.list) if line]
            self._folders = FolderList(listing, self._namespace_prefix, self.is_gmail)
        return self._folders

    @cached_property
    def _namespace_prefix(self) -> str:
        """The prefix of the personal namespace, such as "INBOX." on servers that nest all folders under the inbox."""
        try:
            return decode_folder_name(syntax.parse_response(self._run_command(self._imap.namespace))[0][0][0])
        except ToolError, LookupError, TypeError:  # the server has no NAMESPACE support
            if self.is_broken:
                raise
            return ""

    def is_all_mail(self, folder: str) -> bool:
        """Return whether `folder` is Gmail's All Mail, from which a move only adds a label."""
        return self.is_gmail and folder == self.list_folders().find_by_role("all")

    def drops_labels(self, folder: str) -> bool:
        """Return whether Gmail removes the labels of a message that is moved to `folder`."""
        return self.is_gmail and folder in map(self.list_folders().find_by_role, ("trash", "junk"))

    def find_folder(self, name: str) -> str | None:
        """Look up `name` in the cached folder list and, if it is absent, in a refreshed list."""
        cached_match = self.list_folders().find_by_name_or_role(name)
        return cached_match or self.list_folders(refresh=True).find_by_name_or_role(name)

    def create_folder(self, folder: str) -> None:
        if not self.list_folders(refresh=True).find_by_name_or_role(folder):
            self._run_command(self._imap.create, encode_folder_name(folder))
            self._run_command(self._imap.subscribe, encode_folder_name(folder), ignore_failure=True)
            self._folders = None

    def delete_if_empty(self, folder: str) -> None:
        if folder in self.list_folders(refresh=True).names and not self.list_folders().has_children(folder):
            self.select_folder(folder)
            if not self.search_uids(["ALL"]):
                self.select_folder("INBOX")
                self._run_command(self._imap.delete, encode_folder_name(folder), ignore_failure=True)
                self._run_command(self._imap.unsubscribe, encode_folder_name(folder), ignore_failure=True)
                self._folders = None

    def select_folder(self, folder: str, *, write: bool = False) -> None:
        if folder == self.selected_folder and self._is_writable >= write:
            self._run_command(self._imap.noop)  # the server reports new messages only in response to a command
            return
        self.selected_folder = ""
        try:
            self._run_command(self._imap.select, encode_folder_name(folder), not write)
        except ToolError:
            if self.is_broken or folder in self.list_folders(refresh=True).names:
                raise
            raise FolderNotFoundError(f"The folder {folder} no longer exists.") from None
        self.selected_folder = folder
        self.uid_validity = int(self._untagged_responses.get("UIDVALIDITY", [0])[-1])
        self.message_count = int(self._untagged_responses.get("EXISTS", [0])[-1])
        self._is_writable = write

    def search_uids(self, criteria: Sequence[ImapArgument], *, by_date: bool = False) -> bytes:
        """Return the matching UIDs, oldest first, separated by spaces.

        A list of ints would use ten times the memory.
        """
        has_non_ascii = any(isinstance(argument, syntax.ImapLiteral) for argument in criteria)
        if by_date:
            data = self._run_uid_command("SORT", "(DATE) UTF-8" if has_non_ascii else "(DATE) US-ASCII", *criteria)
        else:
            data = self._run_uid_command("SEARCH", *(["CHARSET UTF-8"] if has_non_ascii else []), *criteria)
        return b" ".join(filter(None, data)).strip()

    def wait_for_new_message(self, timeout_seconds: float) -> None:
        """Run IDLE until the server reports a new message in the selected folder, or `timeout_seconds` have passed."""

        def run_idle() -> tuple[str, list[Any]]:
            self._imap.capabilities = tuple(self.capabilities)  # imaplib has those from before the login
            with self._imap.idle(timeout_seconds) as responses:
                any(kind == "EXISTS" for kind, _ in responses)
            return "OK", []

        self._run_command(run_idle)

    def search_latest_uids(self, criteria: Sequence[ImapArgument], count: int) -> list[int]:
        return parse_latest_uids(self.search_uids(criteria), count)

    def fetch_messages(self, uids: Iterable[int], items: str) -> dict[int, FetchResult]:
        """Fetch `items` for `uids`, omitting messages that are missing or flagged as deleted."""
        requested_uids = set(uids)
        fetched: dict[int, FetchResult] = {}
        for uid_set in syntax.format_uid_sets(requested_uids):
            fetched |= syntax.parse_fetch_response(self._run_uid_command("FETCH", uid_set, f"(UID FLAGS {items})"))
        return {uid: message for uid, message in filter_fetch_results(fetched).items() if uid in requested_uids}

    def store_flag(self, uids: Iterable[int], flag: str, enabled: bool) -> None:
        """Add `flag` to the messages if `enabled` is true, and otherwise remove it."""
        for uid_set in syntax.format_uid_sets(uids):
            self._run_uid_command("STORE", uid_set, f"{'+' if enabled else '-'}FLAGS.SILENT ({flag})")

    def set_flags(self, uids: Iterable[int], flags: Iterable[bytes]) -> None:
        """Replace all flags of the messages with `flags`."""
        flag_list = b" ".join(flag for flag in flags if flag != b"\\Recent").decode("ascii", "ignore")
        for uid_set in syntax.format_uid_sets(uids):
            self._run_uid_command("STORE", uid_set, f"FLAGS.SILENT ({flag_list})")

    def fetch_labels(self, uids: Iterable[int]) -> dict[int, str]:
        """Return each message's Gmail labels in the format for `add_labels`, except those that only Gmail can
        assign.
        """
        try:
            messages = self.fetch_messages(uids, "X-GM-LABELS")
        except ToolError:  # a proxy may advertise the extension without implementing it
            if self.is_broken:
                raise
            return {}
        names = {
            uid: sorted({*message[b"X-GM-LABELS"]} - {None, b"\\Sent", b"\\Draft"}) for uid, message in messages.items()
        }
        return {
            uid: " ".join(encode_folder_name(decode_folder_name(name)) for name in labels)
            for uid, labels in names.items()
        }

    def add_labels(self, uids: Iterable[int], labels: str) -> None:
        for uid_set in syntax.format_uid_sets(uids):
            self._run_uid_command("STORE", uid_set, f"+X-GM-LABELS ({labels})")

    def move_messages(self, uids: Sequence[int], folder: str) -> None:
        """Move `uids` from the selected folder to `folder`, by copying and deleting if the server lacks MOVE."""
        adds_label = self.is_all_mail(self.selected_folder) and not self.drops_labels(folder)
        command = "MOVE" if "MOVE" in self.capabilities and not adds_label else "COPY"
        for uid_set in syntax.format_uid_sets(uids):
            self._run_uid_command(command, uid_set, encode_folder_name(folder))
        if command == "COPY" and not adds_label:
            self.delete_messages(uids)

    def delete_messages(self, uids: Sequence[int]) -> None:
        """Flag `uids` as deleted. Expunge them only with UIDPLUS, since a plain EXPUNGE affects the whole folder."""
        self.store_flag(uids, "\\Deleted", True)
        if "UIDPLUS" in self.capabilities:
            for uid_set in syntax.format_uid_sets(uids):
                self._run_uid_command("EXPUNGE", uid_set)

    def append_message(self, folder: str, data: bytes, flags: str) -> None:
        self._run_command(self._imap.append, encode_folder_name(folder), f"({flags})", None, data)

    def run_pipelined(self, groups: Sequence[Sequence[bytes]]) -> list[tuple[list[bool], dict[str, Any]]]:
        """Send the read-only commands of `groups` without waiting for each response. No folder stays selected.

        Return, for each group, whether each of its commands succeeded, and its untagged responses.
        """
        # WORKAROUND: imaplib's public methods wait for each command's response before they send the next command.
        imap: Any = self._imap
        results: list[tuple[list[bool], dict[str, Any]]] = []

        def run_batch(batch: Sequence[Sequence[bytes]]) -> tuple[str, list[Any]]:
            tagged_groups = [{imap._new_tag(): command for command in group} for group in batch]
            imap.send(b"".join(b"%s %s\r\n" % line for group in tagged_groups for line in group.items()))
            for group in tagged_groups:
                successes = [imap._get_tagged_response(tag)[0] == "OK" for tag in group]
                results.append((successes, dict(self._untagged_responses)))
                self._untagged_responses.clear()
            return "OK", []

        while len(results) < len(groups):
            self.selected_folder = ""
            remaining_groups = groups[len(results) :]
            total_sizes = accumulate(sum(map(len, group)) for group in remaining_groups)
            group_count = sum(size <= MAX_PIPELINE_BYTES for size in total_sizes)
            self._run_command(run_batch, remaining_groups[: max(group_count, 1)])
        return results

    def _run_uid_command(self, command: str, *arguments: ImapArgument) -> list[Any]:
        # WORKAROUND: imaplib's `uid` unpacks and requotes its arguments, which are already encoded here.
        self._run_with_literals(lambda line: self._imap.xatom("UID", line), command, *arguments)
        return list(self._untagged_responses.pop(command, ()))

    def _run_with_literals(self, send: Callable[[Any], Any], *arguments: ImapArgument) -> list[Any]:
        first_line, *continuation_lines = syntax.encode_command_lines(arguments)
        # WORKAROUND: imaplib sends several literals in one command only if `literal` is a bound method.
        self._imap.literal = _ContinuationFeeder(continuation_lines).get_next_line if continuation_lines else None  # type: ignore[assignment]
        return self._run_command(send, first_line)

    def _run_command(self, command: Callable[..., Any], *arguments: Any, ignore_failure: bool = False) -> list[Any]:
        self._untagged_responses.clear()
        try:
            status, data = command(*arguments)
        except imaplib.IMAP4.readonly:
            raise ToolError("That folder is read-only on the server.") from None
        except TimeoutError:
            self.is_broken = True
            raise ToolError(f"{self.server} did not answer in time. Try again, or with a narrower search.") from None
        except (OSError, imaplib.IMAP4.abort) as error:
            self.is_broken = True
            raise ConnectionLostError(
                f"The connection to {self.server} was lost ({format_server_message(error)})."
            ) from None
        except imaplib.IMAP4.error as error:
            status = "BAD"
            data = [error]
        if status == "OK" or ignore_failure:
            return list(data)
        if re.search(r"(?i)quota|mailbox (is )?full", reason := format_server_message(data[-1])):
            raise ToolError(f"The mailbox is full ({reason}). Empty its Trash or delete large mails, and try again.")
        if "authenticated but not connected" in reason:  # Microsoft accepts the login even if IMAP is switched off
            raise ToolError(
                f"{self.server} accepted the sign-in but did not open the mailbox ({reason}). Switch on IMAP in "
                "Outlook's settings or ask your administrator to, and check that you signed in with this address."
            )
        raise CommandRefusedError(f"{self.server} refused: {reason}")

    @property
    def _untagged_responses(self) -> dict[str, Any]:
        # WORKAROUND: imaplib has no public way to clear all of the untagged responses between commands.
        return self._imap.untagged_responses


def filter_fetch_results(messages: dict[int, FetchResult]) -> dict[int, FetchResult]:
    """Omit messages that are flagged as deleted, and unsolicited FETCH responses, which only report flag changes."""
    return {
        uid: message
        for uid, message in messages.items()
        if message.keys() - _UNSOLICITED_FETCH_ITEMS and b"\\Deleted" not in message.get(b"FLAGS", ())
    }


def parse_latest_uids(uids: bytes, count: int) -> list[int]:
    """Return the last `count` UIDs of a `search_uids` result, newest first."""
    return [int(uid) for uid in uids.rsplit(None, count)[: -count - 1 : -1]]
