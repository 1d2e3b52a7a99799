"""Secrets, in the system's keyring and nowhere else on disk, each bound to the address that it was saved for."""

import asyncio
import hashlib
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

lazy import keyring
lazy from keyring.errors import InitError, KeyringLocked, PasswordDeleteError

from desktop.common.directories import get_app_directories
from desktop.common.threads import run_in_thread
lazy from desktop.settings.chunked_backend import ChunkedBackend

KEYRING_SERVICE = "sayso"
TIMEOUT_SECONDS = 45  # a locked keyring may be waiting for the user's password
_PENDING_ADDRESS = "another address"  # matches no server; it is recorded while a secret is being replaced


class KeyringError(Exception):
    """The keyring cannot be used. The message is user-facing and gives the cause and the remedy."""


class NoKeyringError(KeyringError):
    """The system has no secure keyring backend, so no secret is stored in one."""


class AddressMismatchError(KeyringError):
    """The secret was saved for a different address than the one that it would be sent to."""


class SecretStore:
    """Stores secrets named "<kind>/<name>". The `_blocking` methods are for worker threads.

    Code that sends a secret to a server must read it with `get_for_address`. A secret that was stored with no `address`
    is bound to the first one that it is read for. Each `SecretKind` computes its addresses.
    """

    def __init__(self) -> None:
        self._in_memory_secrets: dict[str, str] = {}
        self._in_memory_addresses: dict[str, str | None] = {}
        self._addresses = _AddressRecords(get_app_directories()[1] / "secret-addresses")
        self._lock = threading.Lock()

    def store_in_memory(self, name: str, secret: str, address: str | None = None) -> None:
        """Keep a secret in memory until Sayso quits, for when there is no keyring."""
        self._in_memory_addresses[name] = address
        self._in_memory_secrets[name] = secret

    async def get_secret(self, name: str) -> str | None:
        secret: str | None = await _run_with_timeout(self.get_secret_blocking, name)
        return secret

    async def get_for_address(self, name: str, address: str) -> str | None:
        secret: str | None = await _run_with_timeout(self.get_for_address_blocking, name, address)
        return secret

    async def set_secret(self, name: str, secret: str, address: str | None = None) -> None:
        await _run_with_timeout(self.set_secret_blocking, name, secret, address)

    async def delete_secret(self, name: str) -> None:
        await _run_with_timeout(self.delete_secret_blocking, name)

    async def check_backend(self) -> str:
        """Return the name of the keyring backend. Raise KeyringError if there is no usable one."""
        await self.get_secret("provider/")
        return str(await _run_with_timeout(self._call_backend, lambda backend: backend.name))

    def get_secret_blocking(self, name: str) -> str | None:
        return self._in_memory_secrets.get(name) or self._call_backend(
            lambda backend: backend.get_password(KEYRING_SERVICE, name)
        )

    def get_for_address_blocking(self, name: str, address: str) -> str | None:
        """Return the secret to send to `address`. Raise AddressMismatchError if it was saved for another."""
        if secret := self._in_memory_secrets.get(name):
            _check_address(name, self._in_memory_addresses[name], address)
            self._in_memory_addresses[name] = address
            return secret
        earlier_address = self._addresses.read(name)
        if not (secret := self.get_secret_blocking(name)):
            return None
        saved_address = self._addresses.read(name)  # another process may have replaced the secret during the read
        _check_address(name, earlier_address, address)
        _check_address(name, saved_address, address)
        if saved_address is None:
            self._addresses.write(name, address)
        return secret

    def set_secret_blocking(self, name: str, secret: str, address: str | None = None) -> None:
        old_address = self._addresses.read(name)
        if old_address != address:  # a crash between the two writes must not pair a secret with the other's address
            self._addresses.write(name, _PENDING_ADDRESS)
        try:
            self._call_backend(lambda backend: backend.set_password(KEYRING_SERVICE, name, secret))
        except KeyringError:
            self._addresses.write(name, old_address)
            raise
        if old_address != address:
            self._addresses.write(name, address)
        self._in_memory_secrets.pop(name, None)

    def delete_secret_blocking(self, name: str) -> None:
        self._in_memory_secrets.pop(name, None)
        self._delete_entry(name)
        self._addresses.write(name, None)

    def _delete_entry(self, name: str) -> None:
        def delete_if_present(backend: Any) -> None:
            try:
                backend.delete_password(KEYRING_SERVICE, name)
            except PasswordDeleteError:  # the entry did not exist or, on macOS and KDE, the user refused
                if backend.get_password(KEYRING_SERVICE, name) is not None:
                    raise

        self._call_backend(delete_if_present)

    def _call_backend(self, action: Callable[[Any], Any]) -> Any:
        """Call `action` with the keyring backend, converting every failure into a KeyringError."""
        try:
            with self._lock:
                backend = keyring.get_keyring()
            # Of a chained backend, use only the highest-priority member and never its fallbacks.
            backend = next(iter(getattr(backend, "backends", ())), backend)
            if backend.priority >= 1:  # the plain-text and null backends have a lower priority
                return action(ChunkedBackend(backend) if sys.platform == "win32" else backend)
        except KeyringLocked:
            raise KeyringError("The system keyring is locked. Unlock it and try again.") from None
        except InitError:
            raise KeyringError("The system keyring is not set up. Create a login keyring and try again.") from None
        except Exception as error:  # types vary by backend; the message is omitted, as it might contain a secret
            raise KeyringError(f"The system keyring failed ({type(error).__name__}). Check that it runs.") from None
        raise NoKeyringError(
            "There is no system keyring to keep secrets in. Start GNOME Keyring, KWallet or KeePassXC."
        )


class _AddressRecords:
    """Records each secret's address in its own file, so that processes can update different records without a lock."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def read(self, name: str) -> str | None:
        try:
            return self._get_path(name).read_text("utf-8", "replace")
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self._build_error(error) from None

    def write(self, name: str, address: str | None) -> None:
        """Replace the record atomically, or remove it if `address` is None."""
        path = self._get_path(name)
        try:
            if address is None:
                path.unlink(missing_ok=True)
                return
            self._directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._directory.mkdir(mode=0o700, exist_ok=True)
            temporary_path = path.with_suffix(f".{threading.get_native_id()}")
            temporary_path.write_text(address, "utf-8")
            temporary_path.replace(path)
        except OSError as error:
            raise self._build_error(error) from None

    def _get_path(self, name: str) -> Path:
        return self._directory / hashlib.sha256(name.encode(errors="replace")).hexdigest()

    def _build_error(self, error: OSError) -> KeyringError:
        remedy = "Check the disk's space and permissions."
        return KeyringError(f"Sayso cannot use {self._directory} ({error.strerror}). {remedy}")


def _check_address(name: str, saved_address: str | None, address: str) -> None:
    if saved_address not in (None, address):
        raise AddressMismatchError(
            f"The secret {name} was saved for {saved_address}, so it was not sent to {address}. "
            f"Change the address back, or enter the secret again in Settings or with `sayso key set {name}`."
        )


async def _run_with_timeout(function: Callable[..., Any], *args: Any) -> Any:
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            return await run_in_thread(function, *args)
    except TimeoutError:
        raise KeyringError("The system keyring did not answer. Unlock it and try again.") from None
