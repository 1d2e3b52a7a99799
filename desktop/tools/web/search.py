"""Sends requests to the configured search service. The user sets its URL, so a local address is allowed."""

import asyncio
import html
import json
from collections.abc import Callable
from typing import Any

from desktop.agent.messages import JsonObject, Link
from desktop.agent.tool import AccessRefusedError, ToolError, ToolOutput
from desktop.common.formatting import format_count
from desktop.common.http import create_async_client
from desktop.common.threads import run_in_thread
from desktop.settings.secret_store import KeyringError, SecretStore
from desktop.tools.web.addresses import get_hostname, reject_local_hostname
from desktop.tools.web.http_client import DEFAULT_HEADERS, read_body, translate_network_errors
from desktop.tools.web.search_services import MAX_RESULTS, SEARCH_SERVICES
from desktop.tools.web.settings import WebSettings, get_search_address

MAX_SNIPPET_CHARACTERS = 600
# Free plans allow one search per second, and models send several at once, so HTTP 429 is retried.
RETRY_DELAYS_SECONDS = (1.1, 2.2)


async def search_web(settings: WebSettings, secret_store: SecretStore, query: str) -> ToolOutput:
    """Return at most `MAX_RESULTS` hits for `query`, as numbered text and as links."""
    service = SEARCH_SERVICES[settings.search]

    def parse_response(response_json: Any) -> ToolOutput:
        hits = [hit for hit in service.extract_hits(response_json) if _is_http_url(hit.get("url"))][:MAX_RESULTS]
        if not hits and response_json.get("unresponsive_engines"):
            raise ToolError(f"{service.title} got no answer from its search engines. Try again later.")
        links = tuple(Link(hit["url"], _normalize_snippet(hit.get("title"))) for hit in hits)
        entries = [
            f"{number}. {link.title}\n{link.url}\n{_normalize_snippet(hit.get(service.snippet_key))}".strip()
            for number, (link, hit) in enumerate(zip(links, hits, strict=True), 1)
        ]
        text = "\n\n".join(entries) or "Nothing was found. Try other words."
        return ToolOutput(text, format_count(len(hits), "result"), links=links)

    return await _send_request(settings, secret_store, service.path, service.build_request(query), parse_response)


async def extract_page_text(settings: WebSettings, secret_store: SecretStore, url: str) -> str:
    """Return the text of `url` as rendered by Tavily's extract API."""

    def parse_response(response_json: Any) -> str:
        return "\n".join(result["raw_content"] or "" for result in response_json["results"])

    return await _send_request(
        settings, secret_store, "/extract", {"json": {"urls": [url], "extract_depth": "advanced"}}, parse_response
    )


async def _send_request[T](
    settings: WebSettings,
    secret_store: SecretStore,
    path: str,
    request_options: JsonObject,
    parse_response: Callable[[Any], T],
) -> T:
    service = SEARCH_SERVICES[settings.search]
    url = (settings.base_url or service.base_url).rstrip("/").removesuffix(service.path) + path
    # SearXNG's limiter rejects a client that does not accept HTML, and Brave rejects one that does.
    accept = "application/json, text/html;q=0.1" if settings.search == "searxng" else "application/json"
    headers = DEFAULT_HEADERS | {"Accept": accept}
    if service.key_header:
        headers[service.key_header] = service.key_prefix + await _get_api_key(settings, secret_store)
    async with translate_network_errors(service.title):
        # Redirects are not followed, because they could leak the API key.
        client = await run_in_thread(
            create_async_client, url, use_proxy=not _is_local(url), headers=headers, timeout=None
        )
        async with client:
            for delay_seconds in (*RETRY_DELAYS_SECONDS, None):
                async with client.stream(
                    "POST" if "json" in request_options else "GET", url, **request_options
                ) as response:
                    body = await read_body(response)
                if response.status_code != 429 or delay_seconds is None:
                    break
                await asyncio.sleep(delay_seconds)
    if not response.is_success:
        raise ToolError(_format_http_error(settings.search, response.status_code, body))
    try:
        return parse_response(json.loads(body))
    except ValueError, LookupError, TypeError, AttributeError, RecursionError:
        raise ToolError(f"The answer was not one from {service.title}. Check its address in Settings.") from None


async def _get_api_key(settings: WebSettings, secret_store: SecretStore) -> str:
    service_name = settings.search
    try:
        key = (await secret_store.get_for_address(f"web/{service_name}", get_search_address(settings)) or "").strip()
    except KeyringError as error:
        raise ToolError(f"The key for {SEARCH_SERVICES[service_name].title} cannot be read. {error}") from None
    if not key or not key.isascii() or not key.isprintable():  # an invalid-header error would quote the key
        raise ToolError(f"{SEARCH_SERVICES[service_name].title} has no usable key. {_format_key_hint(service_name)}")
    return key


def _format_http_error(service_name: str, status: int, body: bytes) -> str:
    """Return a message for HTTP `status`. `body` is never quoted, because it may contain the API key."""
    service = SEARCH_SERVICES[service_name]
    if service_name == "searxng" and status == 403:
        return "SearXNG does not allow JSON answers. Add json to search.formats in its settings.yml."
    if service.key_header and (status in (401, 403) or b"SUBSCRIPTION_TOKEN_INVALID" in body):
        return f"{service.title} did not accept the key. {_format_key_hint(service_name)}"
    if status in (402, 429, 432, 433):
        return f"{service.title} says that its limit on searches is reached. Try later, or check the plan."
    remedy = "Try again later" if status >= 500 else "Try a shorter query, or check the service's address in Settings"
    return f"{service.title} answered with HTTP {status}. {remedy}."


def _format_key_hint(service_name: str) -> str:
    return f"Set it in Settings, under Web, or with `sayso key set web/{service_name}`."


def _is_local(url: str) -> bool:
    try:
        reject_local_hostname(get_hostname(url))
    except AccessRefusedError:
        return True
    return False


def _is_http_url(url: object) -> bool:
    return isinstance(url, str) and url.startswith(("http://", "https://")) and url.isprintable()


def _normalize_snippet(text: object) -> str:
    return " ".join(html.unescape(str(text or "")).split())[:MAX_SNIPPET_CHARACTERS]
