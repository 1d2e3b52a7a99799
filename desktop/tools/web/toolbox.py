"""The web tools. Preparing a call makes no network request, not even a DNS query."""

from collections.abc import Mapping, Sequence
from importlib import import_module

from desktop.agent.approval.policy import Effect, Grant
from desktop.agent.approval.previews import DetailsPreview, FormField
from desktop.agent.tool import Context, Plan, Tool, ToolError, ToolOutput, planned
from desktop.common.threads import pause_gc_for_import, run_in_thread
from desktop.tools.toolbox import DiagnosticResult, Kit, Toolbox
from desktop.tools.web.addresses import AddressGuard, get_hostname, normalize_url, reject_local_hostname
from desktop.tools.web.effects import FETCH, SEARCH
from desktop.tools.web.search_services import SEARCH_SERVICES
from desktop.tools.web.secret_kind import WebSecretKind
from desktop.tools.web.settings import WEB_SECTION, WebSettings
lazy from desktop.tools.web.browser import find_browser
lazy from desktop.tools.web.download import plan_download
lazy from desktop.tools.web.fetch import fetch_page
lazy from desktop.tools.web.http_client import download_url
lazy from desktop.tools.web.pages import DownloadResult
lazy from desktop.tools.web.search import search_web

MAX_QUERY_CHARACTERS = 400  # the limit of Tavily and Brave


class WebToolbox(Toolbox):
    settings_sections = (WEB_SECTION,)
    secret_kinds = (WebSecretKind(),)
    optional_tool_names = ("web_search", "download_file")

    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        self._search_tool = planned(self.web_search, reads=True, is_private=False)
        self._fetch_tool = planned(self.web_fetch, reads=True, is_private=False)
        self._download_tool = planned(self.download_file, is_private=False, load_on_demand=True)

    def tools(self) -> Sequence[Tool]:
        settings = self.kit.settings.current
        search_tools = [self._search_tool] if settings.get_section(WEB_SECTION).search else []
        # Switching off web_fetch must stop every request to an address that the model chose.
        download_tools = [] if "web_fetch" in settings.tools_off else [self._download_tool]
        return [*search_tools, self._fetch_tool, *download_tools]

    def web_search(self, context: Context, query: str) -> Plan:
        """Search the web. Link to the sources that you use."""
        settings = self.kit.settings.current.get_section(WEB_SECTION)
        query = " ".join(query.split())
        if not 0 < len(query) <= MAX_QUERY_CHARACTERS:
            raise ToolError(f"A query must have 1 to {MAX_QUERY_CHARACTERS} characters. Give a few keywords.")
        service_title = SEARCH_SERVICES[settings.search].title

        async def run(context: Context) -> ToolOutput:
            return await self._query_search_service(settings, query)

        return Plan(
            "Search the web",
            DetailsPreview((("Query", query), ("Sent to", service_title))),
            run,
            effects=(Effect(SEARCH, query, offered_grant=Grant("search", "", "search the web")),),
            warning="This chat has seen private data. Check that the query holds none of it.",
            fields=(FormField("query", "Query", query),),
            revise=lambda values: self.web_search(context, values["query"]),
        )

    def web_fetch(self, context: Context, url: str) -> Plan:
        """Read a web page or an online document."""
        url = normalize_url(url)
        return self._build_fetch_plan(url, context.history.get_taint_state().is_user_provided_url(url))

    def download_file(self, context: Context, url: str, path: str) -> Plan:
        """Save a URL as a new file."""
        url = normalize_url(url)
        is_user_provided = context.history.get_taint_state().is_user_provided_url(url)
        if not is_user_provided:
            reject_local_hostname(get_hostname(url))

        async def download(context: Context) -> DownloadResult:
            await _preload_http_modules()
            return await download_url(url, AddressGuard(url if is_user_provided else ""), context.progress)

        return plan_download(self.kit.files, context, url, path, download)

    def _build_fetch_plan(self, url: str, is_user_provided: bool) -> Plan:
        settings = self.kit.settings.current.get_section(WEB_SECTION)
        if not is_user_provided:
            reject_local_hostname(get_hostname(url))

        async def run(context: Context) -> ToolOutput:
            await _preload_http_modules()
            return await fetch_page(
                url, AddressGuard(url if is_user_provided else ""), settings, self.kit.secret_store, context
            )

        def revise(values: Mapping[str, str]) -> Plan:
            edited_url = normalize_url(values["url"])
            return self._build_fetch_plan(edited_url, is_user_provided or edited_url != url)

        details = [("Address", url)]
        if settings.renderer == "tavily":
            details.append(("If the page is blocked", "The address goes to Tavily too"))
        return Plan(
            f"Fetch a page from {get_hostname(url)}",
            DetailsPreview(tuple(details)),
            run,
            effects=(Effect(FETCH, url),),
            warning="This chat has seen private data. Check that the address holds none of it.",
            fields=(FormField("url", "Address", url),),
            revise=revise,
        )

    async def run_diagnostics(self) -> Sequence[DiagnosticResult]:
        settings = self.kit.settings.current.get_section(WEB_SECTION)
        results = [await self.check_search()] if settings.search else []
        if settings.renderer == "chromium":
            await _preload_http_modules()
            try:
                results.append(DiagnosticResult("Browser", True, await run_in_thread(find_browser, settings.browser)))
            except ToolError as error:
                results.append(DiagnosticResult("Browser", False, str(error)))
        return results

    async def check_search(self) -> DiagnosticResult:
        """Run one real search to verify the configured service and API key."""
        settings = self.kit.settings.current.get_section(WEB_SECTION)
        try:
            await self._query_search_service(settings, "weather")
        except ToolError as error:
            return DiagnosticResult("Web search", False, str(error))
        return DiagnosticResult("Web search", True, f"{SEARCH_SERVICES[settings.search].title} works.")

    async def _query_search_service(self, settings: WebSettings, query: str) -> ToolOutput:
        await _preload_http_modules()
        return await search_web(settings, self.kit.secret_store, query)


async def _preload_http_modules() -> None:
    """Load the HTTP library and CA certificates on a worker thread, because they would block the UI thread."""

    def import_modules() -> None:
        with pause_gc_for_import():
            import_module("desktop.tools.web.fetch")
            import_module("desktop.tools.web.http_client").get_ssl_context()

    await run_in_thread(import_modules)
