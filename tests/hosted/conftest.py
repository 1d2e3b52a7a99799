"""Tests against real services. They run only for the entries named by --hosted-model and --hosted-mail.

Each test copies one table from the user's settings and reads its secret from their keyring. Chats and files are
temporary.
"""

import getpass
import tomllib
from functools import cache

import pytest

from desktop.common.directories import get_app_directories
from desktop.settings.secret_store import KeyringError, SecretStore


def pytest_generate_tests(metafunc):
    for name in {"model", "mail"} & set(metafunc.fixturenames):
        metafunc.parametrize(name, metafunc.config.getoption(f"hosted_{name}"))


@pytest.fixture(scope="session")
def user_settings():
    return tomllib.loads((get_app_directories()[0] / "settings.toml").read_text("utf-8-sig"))


@pytest.fixture(autouse=True)
def home(request, user_settings, tmp_path, monkeypatch):
    """Redirect SAYSO_HOME only. HOME is unchanged, because macOS uses it to find the keychain."""
    monkeypatch.setenv("SAYSO_HOME", str(tmp_path.resolve() / ".sayso"))
    # WORKAROUND: pytest-qt has no public option to skip processing Qt events around each test.
    monkeypatch.setattr("pytestqt.plugin._process_events", lambda: None)
    request.config.loop_errors = []
    return tmp_path.resolve()


@pytest.fixture
def import_user_settings(harness, user_settings):
    def import_table(section, secret_prefix, name):
        assert name in user_settings.get(section, {}), f"there is no [{section}.{name}] in your settings.toml"
        tables = harness.settings.get(section, {}) | {name: user_settings[section][name]}
        harness.configure_settings(folders=[str(harness.documents)], **{section: tables})
        if tables[name].get("kind") != "local" and (secret := _prompt_for_missing_secret(f"{secret_prefix}/{name}")):
            harness.assistant.secret_store.store_in_memory(f"{secret_prefix}/{name}", secret)
        return tables[name]

    return import_table


@cache
def _prompt_for_missing_secret(name):
    try:
        if SecretStore().get_secret_blocking(name):
            return ""
    except KeyringError:
        pass
    return getpass.getpass(f"Secret for {name} (not stored; empty if it needs none): ")
