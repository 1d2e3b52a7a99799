"""Putting chats into projects."""

from desktop.agent.session import ChatError, Session
from desktop.application.assistant import Assistant


def assign_project(assistant: Assistant, session: Session, project_name: str) -> None:
    """Move `session` into `project_name`, or out of its project if that is "". A new chat gets the project's model."""
    settings = assistant.settings.current
    if project_name and project_name not in settings.projects:
        known_names = ", ".join(settings.projects) or "none yet"
        raise ChatError(f"There is no project named {project_name}. The projects are: {known_names}.")
    previous_project = settings.projects.get(session.project)
    project = settings.projects.get(project_name)
    if not session.history.messages and ((project and project.model) or (previous_project and previous_project.model)):
        session.model = project.model if project and project.model else settings.model
    session.project = project_name
    assistant.chats.update_chat(session.id, project=project_name)


def move_chat(assistant: Assistant, chat_id: str, project_name: str) -> None:
    """Move the stored chat `chat_id`, whether or not it is open."""
    if session := assistant.sessions.get(chat_id):
        session.project = project_name
    assistant.chats.update_chat(chat_id, project=project_name)
