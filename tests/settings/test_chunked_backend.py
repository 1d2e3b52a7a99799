import pytest

from desktop.settings.chunked_backend import ChunkedBackend


class FakeCredentialManager:
    name = "fake"

    def __init__(self):
        self.entries = {}
        self.writes_until_failure = -1

    def get_password(self, service, name):
        return self.entries.get(name)

    def set_password(self, service, name, secret):
        self.writes_until_failure -= 1
        if self.writes_until_failure == -1 or len(secret.encode("utf-16-le")) > 2560:
            raise OSError
        self.entries[name] = secret

    def delete_password(self, service, name):
        del self.entries[name]


@pytest.mark.parametrize("secret", ["a" * 1280, "a" * 1281, "🔑" * 2000, "sayso-chunks x 1"], ids=len)
def test_a_secret_of_any_length_is_replaced_and_deleted_without_leftover_entries(secret):
    backend = ChunkedBackend(manager := FakeCredentialManager())
    backend.set_password("sayso", "web/a", "b" * 5000)
    backend.set_password("sayso", "web/a", secret)
    assert backend.get_password("sayso", "web/a") == secret
    backend.delete_password("sayso", "web/a")
    assert manager.entries == {}


@pytest.mark.parametrize("successful_write_count", range(4))
def test_a_failed_write_keeps_the_old_secret(successful_write_count):
    backend = ChunkedBackend(manager := FakeCredentialManager())
    backend.set_password("sayso", "web/a", "old")
    manager.writes_until_failure = successful_write_count
    with pytest.raises(OSError):
        backend.set_password("sayso", "web/a", "n" * 1500)
    assert manager.entries == {"web/a": "old"}
