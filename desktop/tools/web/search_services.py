"""The request format and response layout of each supported search service."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from desktop.agent.messages import JsonObject

MAX_RESULTS = 8


@dataclass(frozen=True)
class SearchService:
    """The description of one search API."""

    title: str
    base_url: str
    path: str
    build_request: Callable[[str], JsonObject]  # maps a query to `json` (POST) or `params` (GET)
    extract_hits: Callable[[Any], list[JsonObject]]
    snippet_key: str = "content"
    key_header: str = ""  # empty if the service needs no API key
    key_prefix: str = ""


SEARCH_SERVICES = {
    "tavily": SearchService(
        title="Tavily",
        base_url="https://api.tavily.com",
        path="/search",
        build_request=lambda query: {"json": {"query": query, "max_results": MAX_RESULTS}},
        extract_hits=lambda response: response["results"],
        key_header="Authorization",
        key_prefix="Bearer ",
    ),
    "brave": SearchService(
        title="Brave Search",
        base_url="https://api.search.brave.com",
        path="/res/v1/web/search",
        build_request=lambda query: {"params": {"q": query, "count": MAX_RESULTS, "text_decorations": "false"}},
        extract_hits=lambda response: response.get("web", {}).get("results", []),
        snippet_key="description",
        key_header="X-Subscription-Token",
    ),
    "searxng": SearchService(
        title="SearXNG",
        base_url="",
        path="/search",
        build_request=lambda query: {"params": {"q": query, "format": "json"}},
        extract_hits=lambda response: response["results"],
    ),
}
