"""Adds an account's signature to a body, and replaces it when the sender changes."""

import re

from desktop.tools.disk.text_encoding import normalize_line_endings
from desktop.tools.mail.accounts.registry import AccountClient
from desktop.tools.mail.sending.body_format import FORWARD_SEPARATOR


def add_signature(body: str, account: AccountClient) -> str:
    signature = _get_signature(account)
    if not signature or f"\n{body.rstrip()}".endswith(f"\n{signature}"):
        return body
    return f"{body.rstrip()}\n\n{signature}".lstrip("\n")


def replace_signature(body: str, old_account: AccountClient, new_account: AccountClient) -> str:
    """Give `body` the signature of `new_account`, above any quoted or forwarded message."""
    original = re.search(rf"\n\n(.* wrote:\n>|{FORWARD_SEPARATOR})", body)
    end = original.start() if original else len(body)
    own_text = body[:end]
    if signature := _get_signature(old_account):
        own_text = own_text.rstrip().removesuffix(f"\n{signature}").rstrip()
    return add_signature(own_text, new_account) + body[end:]


def _get_signature(account: AccountClient) -> str:
    return normalize_line_endings(account.settings.signature).strip()
