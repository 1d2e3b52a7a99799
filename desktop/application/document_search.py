"""Finding files and mail as the user types, with no model."""

import asyncio
from contextlib import suppress

from desktop.agent.messages import UserMessage
from desktop.agent.tool import Context, ToolError
from desktop.application.assistant import Assistant
from desktop.common.threads import run_in_thread
lazy from desktop.tools.files.attachments import attach_bytes
lazy from desktop.tools.mail.mailbox.read import load_message
lazy from desktop.tools.search.request import SearchHit, SearchRequest
lazy from desktop.tools.search.toolbox import SearchToolbox

MAX_HITS = 12
SEARCH_TIMEOUT_SECONDS = 5.0  # the index is locked while it is being rebuilt


class DocumentSearchService:
    def __init__(self, assistant: Assistant) -> None:
        self._assistant = assistant

    async def search_documents(self, query: str, chat_id: str, *, includes_mail: bool = True) -> list[SearchHit]:
        """Return the indexed documents that contain every word of `query`, whose last word may be incomplete."""
        if not query.strip():
            return []
        await self._assistant.load_tool_services()  # imports the toolbox on a worker thread
        toolbox = await self._assistant.get_toolbox(SearchToolbox)

        def search_index() -> list[SearchHit]:
            if not toolbox.index_directory.exists():
                return []
            request = SearchRequest(
                query=query, chat_id=chat_id, includes_mail=includes_mail, limit=MAX_HITS, is_incremental=True
            )
            return toolbox.service.search_documents(request, Context()).hits

        with suppress(TimeoutError, ToolError):  # the Search page shows what is wrong with the index
            return await asyncio.wait_for(run_in_thread(search_index), SEARCH_TIMEOUT_SECONDS)
        return []

    async def load_hit(self, hit: SearchHit) -> UserMessage:
        """Return a message with the file, mail or mail attachment attached. Raise ToolError if it cannot be read."""
        if hit.path:
            return UserMessage("", await self._assistant.load_attachments(hit.path))
        toolbox = await self._assistant.get_toolbox(SearchToolbox)

        def load_mail() -> UserMessage:
            message = load_message(toolbox.service.updater.id_registry, hit.mail_id).parsed
            if hit.attachment_name:
                part = message.get_attachment(hit.attachment_name)
                return UserMessage("", attach_bytes(part.name, part.data))
            text = f"id={hit.mail_id}\n{message.format_text(collapse_quotes=False)}"
            return UserMessage("", attach_bytes(f"{hit.name}.txt", text.encode(errors="replace")))

        return await run_in_thread(load_mail)
