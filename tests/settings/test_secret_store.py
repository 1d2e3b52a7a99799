import keyring as keyring_library
import pytest
from keyring.errors import PasswordDeleteError

from desktop.settings.secret_store import KeyringError, SecretStore


def test_deleting_a_missing_secret_succeeds_but_a_refused_deletion_raises(keyring, monkeypatch):
    def refuse_deletion(*arguments):
        raise PasswordDeleteError("Cancelled by user")

    secret_store = SecretStore()
    secret_store.delete_secret_blocking("provider/work")
    secret_store.set_secret_blocking("provider/work", "dummy-key")
    monkeypatch.setattr(type(keyring_library.get_keyring()), "delete_password", refuse_deletion)
    with pytest.raises(KeyringError):
        secret_store.delete_secret_blocking("provider/work")
