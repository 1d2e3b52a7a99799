"""Selecting the model of a chat, and the default model for new chats."""

from desktop.agent.model_info import ModelRef
from desktop.agent.session import Session
from desktop.application.assistant import Assistant
from desktop.common.threads import run_in_thread


def select_model(assistant: Assistant, session: Session, model: str) -> None:
    """Use `model` for `session`."""
    session.model = model
    assistant.chats.update_chat(session.id, model=model)


async def save_default_model(assistant: Assistant, model: str) -> None:
    """Make `model` the default for new chats. Raises SettingsError or OSError if it cannot be saved."""
    await run_in_thread(assistant.settings.update_settings, {("model",): model})


class DefaultModelTracker:
    """Makes the open chat follow a change to the default model in the settings."""

    def __init__(self, assistant: Assistant) -> None:
        self._settings = assistant.settings
        self.record_default()

    def record_default(self) -> None:
        """Take the current default as the value that `update_session` compares with."""
        self._recorded_default = self._settings.current.model

    def update_session(self, session: Session) -> None:
        """Switch `session` to the default model if the default has changed or the session's provider was removed."""
        settings = self._settings.current
        is_provider_removed = ModelRef.parse(session.model).provider not in settings.providers
        is_outdated = settings.model != self._recorded_default or is_provider_removed
        if is_outdated and not session.is_running:  # Only `select_model` sends a running turn to another provider.
            session.model = settings.model
        self.record_default()
