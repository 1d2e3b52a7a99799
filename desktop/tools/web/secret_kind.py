"""Registers the API keys of search services with `sayso key`."""

from desktop.settings.schema import Settings
from desktop.settings.secret_kinds import SecretKind
from desktop.tools.web.settings import WEB_SECTION, get_search_address


class WebSecretKind(SecretKind):
    prefix = "web"

    def get_address(self, settings: Settings, name: str) -> str | None:
        web = settings.get_section(WEB_SECTION)
        return get_search_address(web) if name == web.search else None
