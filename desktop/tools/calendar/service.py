"""The composition root of the calendar tools, which is imported on first use."""

from desktop.tools.calendar.planning.changes import ChangePlanner
from desktop.tools.calendar.planning.editing import EditPlanner
from desktop.tools.calendar.planning.invitations import InvitationPlanner
from desktop.tools.calendar.storage.repository import CalendarRepository
from desktop.tools.calendar.storage.writer import CalendarWriter
from desktop.tools.toolbox import Kit


class CalendarService:
    """Creates and owns the objects that the calendar tools share."""

    def __init__(self, kit: Kit) -> None:
        self.repository = CalendarRepository(kit)
        self.writer = CalendarWriter(self.repository)
        change_planner = ChangePlanner(self.repository, self.writer)
        self.edit_planner = EditPlanner(self.repository, change_planner)
        self.invitation_planner = InvitationPlanner(self.repository, change_planner)
