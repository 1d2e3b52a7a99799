"""SMTP submission that never retries, and distinguishes a refused message from an unknown outcome."""

import base64
import re
import smtplib
import socket
import ssl
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from desktop.agent.tool import ToolError
from desktop.common.formatting import format_size
from desktop.tools.mail.errors import (
    SendingDisabledError,
    build_connection_error,
    build_no_tls_error,
    format_server_message,
)
from desktop.tools.mail.imap.client import COMMAND_TIMEOUT_SECONDS, CONNECT_TIMEOUT_SECONDS, MailCredentials
from desktop.tools.mail.settings import MailServerAddress

HELO_HOSTNAME = "[127.0.0.1]"  # the real host name would be disclosed in every message
STOP_GRACE_SECONDS = 3  # time for a submission to finish after Stop, so that its outcome is usually known


class DeliveryUnknownError(Exception):
    """The connection ended during the DATA command, so the server may have accepted the message."""


def open_connection(
    server: MailServerAddress, tls_context: ssl.SSLContext, credentials: MailCredentials
) -> smtplib.SMTP:
    """Connect to `server` over TLS and authenticate."""
    try:
        if server.uses_starttls:
            smtp = smtplib.SMTP(server.host, server.port, HELO_HOSTNAME, CONNECT_TIMEOUT_SECONDS)
        else:
            smtp = smtplib.SMTP_SSL(
                server.host, server.port, HELO_HOSTNAME, timeout=CONNECT_TIMEOUT_SECONDS, context=tls_context
            )
    except (OSError, UnicodeError) as error:
        raise build_connection_error(server, error) from None
    try:
        smtp.ehlo()
        if server.uses_starttls:
            if not smtp.has_extn("starttls"):
                raise build_no_tls_error(server)
            smtp.starttls(context=tls_context)
            smtp.ehlo()
        if smtp.sock:
            smtp.sock.settimeout(COMMAND_TIMEOUT_SECONDS)
        if smtp.has_extn("auth"):
            _log_in(smtp, server, credentials)
    except BaseException as error:
        smtp.close()
        if isinstance(error, OSError):
            raise build_connection_error(server, error) from None
        raise
    return smtp


def _log_in(smtp: smtplib.SMTP, server: MailServerAddress, credentials: MailCredentials) -> None:
    """Authenticate once. `SMTP.login` fails on a non-ASCII password, and retries a wrong one with each mechanism."""
    mechanism, response = credentials.sasl_exchange
    # XOAUTH2 reports a failure only after the client sends an empty line.
    auth_argument = f"{mechanism} {base64.b64encode(response).decode()}"
    challenge_responses = [b""]
    if not credentials.is_bearer_token and "PLAIN" not in smtp.esmtp_features["auth"].upper().split():
        auth_argument = "LOGIN"
        challenge_responses = [credentials.username.encode(), credentials.secret.encode()]
    code, reply = smtp.docmd("AUTH", auth_argument)
    for challenge_response in challenge_responses:
        if code == 334:
            code, reply = smtp.docmd(base64.b64encode(challenge_response).decode())
    # Microsoft uses 5.7.139 for several causes, and only this text means that the credentials were not the problem.
    if code != 235 and re.search(rb"(?i)SmtpClientAuthentication is disabled", reply):
        raise SendingDisabledError(server, credentials.username)
    if code != 235:
        raise credentials.build_refused_error(server, f"{code} {format_server_message(reply)}")


@contextmanager
def disconnect_on_stop(smtp: smtplib.SMTP, stopped: threading.Event) -> Iterator[None]:
    """Shut down the socket STOP_GRACE_SECONDS after `stopped` is set. The sender sees a lost connection."""
    finished = threading.Event()

    def watch_for_stop() -> None:
        while not finished.wait(0.1):
            if stopped.is_set() and not finished.wait(STOP_GRACE_SECONDS) and smtp.sock:
                with suppress(OSError):
                    # Bypass the TLS layer, which another thread is using.
                    socket.socket.shutdown(smtp.sock, socket.SHUT_RDWR)

    threading.Thread(target=watch_for_stop, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


def send_envelope(smtp: smtplib.SMTP, sender: str, recipients: Sequence[str], size_bytes: int) -> dict[str, str]:
    """Send MAIL FROM and RCPT TO, but no message data. Return the server's reason for each refused recipient."""
    options = [f"SIZE={size_bytes}"] if smtp.has_extn("size") else []
    if (limit := smtp.esmtp_features.get("size", "")).isdigit() and 0 < int(limit) < size_bytes:
        raise ToolError(
            f"the mail is {format_size(size_bytes)}, and the server takes {format_size(int(limit))}. Attach less."
        )
    if not "".join([sender, *recipients]).isascii():
        if not smtp.has_extn("smtputf8"):
            raise ToolError("the server cannot send to an address with letters beyond ASCII before its @.")
        options.append("SMTPUTF8")
    try:
        code, reply = smtp.mail(sender, options)
        if code != 250:
            raise ToolError(f"the server refused the sender {sender} ({code} {format_server_message(reply)}).")
        replies = {recipient: smtp.rcpt(recipient) for recipient in recipients}
    except OSError as error:
        raise ToolError(f"the connection was lost before the mail left ({format_server_message(error)}).") from None
    refused = {
        recipient: f"{code} {format_server_message(reply)}"
        for recipient, (code, reply) in replies.items()
        if code not in (250, 251)
    }
    if len(refused) == len(replies):
        raise ToolError(f"the server refused {format_refusals(refused)}.")
    return refused


def send_data(smtp: smtplib.SMTP, data: bytes) -> None:
    """Send the message. Raise ToolError if it is refused, or DeliveryUnknownError if the outcome is unknown."""
    try:
        code, reply = smtp.data(data)
    except smtplib.SMTPDataError as error:
        code = error.smtp_code
        reply = format_server_message(error.smtp_error).encode()
    except OSError as error:
        raise DeliveryUnknownError(format_server_message(error)) from None
    if 400 <= code < 600:
        raise ToolError(f"the server refused it ({code} {format_server_message(reply)}).")
    if code != 250:
        raise DeliveryUnknownError(f"{code} {format_server_message(reply)}")


def format_refusals(refused: dict[str, str]) -> str:
    return "; ".join(f"{recipient} ({reason})" for recipient, reason in refused.items())
