"""The `[web]` settings section."""

from dataclasses import dataclass
from typing import Literal

from desktop.settings.errors import InvalidSettingError
from desktop.settings.secret_addresses import normalize_url
from desktop.settings.section import SettingsSection


@dataclass(frozen=True)
class WebSettings:
    search: Literal["", "tavily", "brave", "searxng"] = ""
    base_url: str = ""  # of the search service; only SearXNG needs one
    renderer: Literal["", "tavily", "chromium"] = ""  # fallback for blocked or script-only pages
    browser: str = ""  # path of the Chromium executable; empty to search for it

    def __post_init__(self) -> None:
        if (self.base_url or self.search == "searxng") and not self.base_url.startswith(("http://", "https://")):
            raise InvalidSettingError(
                "base_url", "must be the search server's address, starting with http:// or https://"
            )
        if self.renderer == "tavily" and self.search != "tavily":
            raise InvalidSettingError("renderer", 'can be "tavily" only while search is "tavily" too')


WEB_SECTION = SettingsSection("web", WebSettings)


def get_search_address(web: WebSettings) -> str:
    """Return the address to which the search service's API key is bound."""
    return normalize_url(web.base_url) if web.base_url else f"the default {web.search} address"
