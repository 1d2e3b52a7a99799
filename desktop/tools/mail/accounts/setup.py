"""Verifying, storing and deleting an account's secrets, for the settings page and `sayso key`. These calls block."""

import re
from collections.abc import Container

from desktop.settings.secret_store import SecretStore
from desktop.tools.mail.accounts import oauth
from desktop.tools.mail.accounts.registry import AccountClient
from desktop.tools.mail.settings import MailAccountSettings

AccountSecret = str | oauth.OAuthTokens


def generate_account_name(address: str, existing_names: Container[str]) -> str:
    """Return a name that is not in `existing_names`: "gmail" for ann@gmail.com, then "gmail-2"."""
    stem = re.sub(r"[^a-z0-9]+", "-", address.rpartition("@")[2].partition(".")[0].lower()).strip("-") or "mail"
    name = stem
    number = 1
    while name in existing_names:
        number += 1
        name = f"{stem}-{number}"
    return name


def verify_account_login(
    name: str, settings: MailAccountSettings, secret_store: SecretStore, secret: AccountSecret | None
) -> tuple[AccountSecret | None, str]:
    """Log in to both servers with `secret`, or with the stored secret if it is None.

    Return `secret`, with a new refresh token if the provider rotated it, and the sentence of `check_login`.
    """
    account = AccountClient(name, settings, secret_store, secret=secret)
    try:
        status = account.check_login()
    finally:
        account.close()
    return account.secret_override, status


def store_account_secret(
    secret_store: SecretStore, name: str, secret: AccountSecret, address: str | None = None
) -> None:
    """Replace the password or tokens, and bind the new secret to `address`."""
    if isinstance(secret, str):
        oauth.delete_token_chunks(secret_store, f"mail/{name}")
        secret_store.set_secret_blocking(f"mail/{name}", secret, address)
    else:
        oauth.save_tokens(secret_store, f"mail/{name}", secret, address=address)


def delete_account_secrets(secret_store: SecretStore, name: str) -> None:
    oauth.delete_token_chunks(secret_store, f"mail/{name}")
    secret_store.delete_secret_blocking(f"mail/{name}")
