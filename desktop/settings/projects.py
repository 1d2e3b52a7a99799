"""The project of the chat whose turn is running. Each turn has its own task, so a context variable holds it."""

from collections.abc import Callable
from contextvars import ContextVar

from desktop.settings.schema import ProjectSettings, Settings

# A function, so that moving a running chat to another project takes effect at once.
_get_project_name: ContextVar[Callable[[], str]] = ContextVar("get_project_name", default=lambda: "")


def bind_active_project(get_project_name: Callable[[], str]) -> None:
    """Make `get_project_name` name the project of the current task, and of the tasks and threads that it starts."""
    _get_project_name.set(get_project_name)


def get_active_project_name(settings: Settings) -> str:
    """Return "" outside a turn, for a chat in no project, or if the project has been removed from `settings`."""
    name = _get_project_name.get()()
    return name if name in settings.projects else ""


def get_active_project(settings: Settings) -> ProjectSettings:
    return settings.projects.get(get_active_project_name(settings)) or ProjectSettings()


def list_readable_folders(settings: Settings) -> list[str]:
    """Return the `folders` of the active project, and then those of every chat."""
    return [*get_active_project(settings).folders, *settings.folders]
