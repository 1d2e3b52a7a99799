"""A bounded log of a server's recent output."""

MAX_LOG_BYTES = 32_000


class ServerLog:
    """Keeps the last `MAX_LOG_BYTES` of a server's output and redacts known secrets from it."""

    def __init__(self) -> None:
        self.keyring_secrets: list[str] = []
        self.possible_secrets: list[str] = []  # other configured values that may be secret
        self._tail = b""

    def append_output(self, data: bytes | bytearray) -> None:
        self._tail = (self._tail + data)[-MAX_LOG_BYTES:]

    def clear_output(self) -> None:
        self._tail = b""

    @property
    def text(self) -> str:
        return self.redact_secrets(self._tail.decode(errors="replace")).strip()

    def redact_secrets(self, text: str, *, keyring_only: bool = False) -> str:
        """Mask secrets in `text`. Servers quote keys in errors, which are displayed, stored and sent to the model."""
        for secret in self.keyring_secrets if keyring_only else [*self.keyring_secrets, *self.possible_secrets]:
            if len(secret) > 5:
                text = text.replace(secret, "•••")
        return text
