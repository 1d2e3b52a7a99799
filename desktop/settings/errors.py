"""The error that settings validation raises."""


class InvalidSettingError(Exception):
    """A setting is invalid. `key` is a dotted path relative to the validating table; `reason` ends the sentence."""

    def __init__(self, key: str, reason: str) -> None:
        super().__init__(f"{key} {reason}")
        self.key = key
        self.reason = reason
