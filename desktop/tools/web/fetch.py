"""Fetches a page with a plain HTTP request, falling back to a renderer if it is blocked or needs JavaScript."""

from http.client import responses

from desktop.agent.tool import Context, ToolError, ToolOutput
from desktop.common.formatting import format_count
from desktop.common.threads import run_in_thread
from desktop.settings.secret_store import SecretStore
from desktop.tools.web import browser, search
from desktop.tools.web.addresses import AddressGuard
from desktop.tools.web.http_client import download_url
from desktop.tools.web.pages import MIN_RENDERED_CHARACTERS, DownloadResult, WebPage, read_page
from desktop.tools.web.settings import WebSettings

BOT_BLOCK_STATUSES = (403, 406, 429, 503)  # typical responses of bot detection
RENDERER_HINT = "Try another source. The user can also choose a renderer for such pages in Settings, under Web."


async def fetch_page(
    url: str, guard: AddressGuard, settings: WebSettings, secret_store: SecretStore, context: Context
) -> ToolOutput:
    """Return the content of `url`, or raise `ToolError` with the cause and a remedy."""
    download = await download_url(url, guard, context.progress)
    page = WebPage()
    failure_reason = f"{download.url} answered with HTTP {download.status} {responses.get(download.status, '')}".strip()
    if 200 <= download.status < 300:
        page = await run_in_thread(read_page, download, context.stopped)
        failure_reason = f"{download.url} has little or no text without its scripts"
        if not page.needs_scripts:
            return _build_output(download.url, page)
    elif download.status not in BOT_BLOCK_STATUSES:
        raise ToolError(f"{failure_reason}. Check the address, or try another source.")

    remedy = RENDERER_HINT
    # Tavily cannot reach a local URL, and must not learn of it.
    if settings.renderer == "chromium" or (settings.renderer == "tavily" and not guard.has_reached_local_address):
        context.progress(f"Reading it with {settings.renderer.title()}")
        try:
            rendered = await _render_page(download.url, guard, settings, secret_store=secret_store, context=context)
            # Chromium also renders a block page and does not report its status, so a minimum length is required.
            min_length = (
                MIN_RENDERED_CHARACTERS
                if settings.renderer == "chromium" and download.status in BOT_BLOCK_STATUSES
                else len(page.text)
            )
            if len(rendered.text) > min_length:
                return _build_output(download.url, rendered)
            remedy = f"{settings.renderer.title()} found only this: {rendered.text!r}."
        except ToolError as error:
            remedy = str(error)
    if page.text:
        return _build_output(download.url, page, f"There may be more: {failure_reason}. {remedy}")
    raise ToolError(f"{failure_reason}. {remedy}")


async def _render_page(
    url: str, guard: AddressGuard, settings: WebSettings, secret_store: SecretStore, context: Context
) -> WebPage:
    if settings.renderer == "tavily":
        return WebPage(await search.extract_page_text(settings, secret_store, url))
    download = DownloadResult(url, data=await browser.render_page(url, guard, settings.browser))
    return await run_in_thread(read_page, download, context.stopped)


def _build_output(url: str, page: WebPage, notice: str = "") -> ToolOutput:
    header = "\n".join(filter(None, [page.title, url, notice and f"[{notice}]"]))
    summary = "image" if page.images else format_count(len(page.text), "character")
    return ToolOutput(f"{header}\n\n{page.text or '(There is no text.)'}", summary, page.images)
