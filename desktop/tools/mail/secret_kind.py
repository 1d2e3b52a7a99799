"""The secret kind through which `sayso key` manages mail passwords and OAuth tokens."""

from dataclasses import replace

from desktop.settings.schema import Settings
from desktop.settings.secret_kinds import SecretKind
from desktop.settings.secret_store import SecretStore
from desktop.tools.mail.settings import MAIL_SECTION, get_mail_address
lazy from desktop.tools.mail.accounts.setup import delete_account_secrets, store_account_secret


class MailSecretKind(SecretKind):
    prefix = "mail"
    is_password = True

    def get_address(self, settings: Settings, name: str) -> str | None:
        account = settings.get_section(MAIL_SECTION).get(name)
        return get_mail_address(replace(account, oauth="")) if account else None  # a typed secret is a password

    def store_secret(self, secret_store: SecretStore, name: str, secret: str, address: str | None) -> None:
        store_account_secret(secret_store, name, secret, address=address)

    def delete_secret(self, secret_store: SecretStore, name: str) -> None:
        delete_account_secrets(secret_store, name)
