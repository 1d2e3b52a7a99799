"""The secret kind through which `sayso key` manages calendar passwords and ICS addresses."""

from desktop.settings.schema import Settings
from desktop.settings.secret_kinds import SecretKind
from desktop.tools.calendar.settings import CALENDAR_SECTION, get_secret_address


class CalendarSecretKind(SecretKind):
    prefix = "calendar"
    is_password = True

    def get_address(self, settings: Settings, name: str) -> str | None:
        account = settings.get_section(CALENDAR_SECTION).get(name)
        return get_secret_address(account) if account else None
