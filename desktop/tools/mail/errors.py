"""Mail connection errors, with messages that name the cause and the remedy."""

import re
import socket
import ssl

from desktop.agent.tool import ToolError
from desktop.tools.mail.settings import MailServerAddress

MAIL_SETTINGS_HINT = "in Settings, under Mail"


class LoginRefusedError(ToolError):
    def __init__(self, server: MailServerAddress, username: str, server_message: str) -> None:
        server_message = re.sub(r"\[[A-Z]+\] *", "", server_message)  # a response code, such as [AUTHENTICATIONFAILED]
        super().__init__(
            f"{server} refused the login for {username} ({server_message}). "
            f"The password may be wrong, or the provider may "
            f"want an app password or a new sign-in. Change it {MAIL_SETTINGS_HINT}."
        )


class SendingDisabledError(ToolError):
    """The provider has switched SMTP off for this mailbox, as Microsoft does by default for many."""

    def __init__(self, server: MailServerAddress, username: str) -> None:
        super().__init__(
            f"Sending from other mail programs (SMTP AUTH) is switched off for {username} at {server} (5.7.139). "
            "Reading, filing and drafts still work. An administrator can switch on Authenticated SMTP for the "
            "mailbox; until then, save a draft and send it from Outlook."
        )


class ConnectionLostError(ToolError):
    """The connection ended, so whether the last command took effect is not known."""


def build_no_tls_error(server: MailServerAddress) -> ToolError:
    return ToolError(
        f"{server} does not offer STARTTLS, and Sayso sends no password without TLS. "
        f"Use the server's TLS port, with imaps:// or smtps://, {MAIL_SETTINGS_HINT}."
    )


def build_connection_error(server: MailServerAddress, error: Exception) -> ToolError:
    if isinstance(error, ssl.SSLCertVerificationError):
        reason = getattr(error, "verify_message", None) or "verification failed"
        return ToolError(
            f"The certificate of {server} is not trusted ({reason}), so no password was sent. "
            f"Check the host name or, for a private server, give its certificate file (ca_file) {MAIL_SETTINGS_HINT}."
        )
    if isinstance(error, ssl.SSLError):
        reason = f"TLS failed ({error.reason}). The port may want STARTTLS, as in imap:// or smtp://"
    elif isinstance(error, socket.gaierror | UnicodeError):
        reason = "its name was not found"
    elif isinstance(error, TimeoutError) or isinstance(error.__context__, TimeoutError):
        reason = "it did not answer in time. The port may want TLS, as in imaps:// or smtps://"
    else:
        reason = getattr(error, "strerror", None) or str(error)
    return ToolError(
        f"Could not connect to {server}: {reason}. Check the network, and the server {MAIL_SETTINGS_HINT}."
    )


def format_server_message(reply: object) -> str:
    """Return `reply` as a single line of at most 300 characters."""
    return " ".join((reply.decode("utf-8", "replace") if isinstance(reply, bytes) else str(reply)).split())[:300]
