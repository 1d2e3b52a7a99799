"""One `extract_fields` call: reading the items, asking before a large job, and sending one request an item."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from desktop.agent.approval.policy import Effect, EffectKind
from desktop.agent.approval.previews import DetailsPreview
from desktop.agent.context.tokens import estimate_message_tokens, estimate_prefix_tokens
from desktop.agent.execution.prepared_call import format_exception
from desktop.agent.messages import JsonObject, TokenUsage
from desktop.agent.tool import Context, Plan, ToolError
from desktop.common.formatting import format_count
from desktop.common.threads import run_in_thread
from desktop.tools.disk.paths import Paths
from desktop.tools.extraction.cache import ExtractionCache
from desktop.tools.extraction.concurrency import AdaptiveLimiter
from desktop.tools.extraction.request import ExtractionRequest, InvalidAnswerError
from desktop.tools.extraction.sources import ItemContent, Source, read_source
from desktop.tools.extraction.verification import find_unverified_fields
from desktop.tools.model_access import IsolatedModel, ModelRequestError, ModelUnavailableError

MAX_CONCURRENCY = 24
MAX_UNASKED_REQUESTS = 500
MAX_UNASKED_COST_USD = 1.0
MAX_UNASKED_TOKENS = 1_000_000  # for a model whose price is unknown

_READER_COUNT = 4
_MAX_RETAINED_CHARACTERS = 5_000  # a larger item is read again for its request, so that memory stays bounded
_OUTPUT_TOKENS_PER_FIELD = 20
_LARGE_EXTRACTION = EffectKind("extraction", reads_private_data=True)


@dataclass
class PendingRequest:
    """The request for the items at `row_indexes`, which have identical content."""

    cache_key: str
    input_tokens: int
    content: ItemContent | None
    row_indexes: list[int] = field(default_factory=list)


class ExtractionJob:
    def __init__(
        self,
        *,
        paths: Paths,
        context: Context,
        request: ExtractionRequest,
        model: IsolatedModel,
        cache: ExtractionCache,
    ) -> None:
        self._paths = paths
        self._context = context
        self._request = request
        self._model = model
        self._cache = cache
        self._limiter = AdaptiveLimiter(1 if model.is_built_in else MAX_CONCURRENCY)
        self._sources: Sequence[Source] = ()
        self._rows: list[JsonObject] = []
        self._pending: dict[str, PendingRequest] = {}
        self._fatal_error: str | None = None

    async def extract_rows(self, sources: Sequence[Source]) -> list[JsonObject]:
        """Return one row for each of `sources`, in order. A failed item's row has `error`."""
        self._sources = sources
        self._rows = [{"source": source.label, **dict.fromkeys(self._request.fields)} for source in sources]
        await self._run_workers(range(len(sources)), self._prepare_item, _READER_COUNT, "Read")
        await self._confirm_large_job()
        await self._run_workers(list(self._pending.values()), self._complete_request, MAX_CONCURRENCY, "Extracted")
        return self._rows

    async def _run_workers[T](
        self, items: Sequence[T], handle_item: Callable[[T], Awaitable[None]], worker_count: int, verb: str
    ) -> None:
        remaining_items = iter(items)
        completed_count = 0

        async def run_worker() -> None:
            nonlocal completed_count
            for item in remaining_items:
                await handle_item(item)
                completed_count += 1
                self._context.progress(f"{verb} {completed_count:,} of {len(items):,}")

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(worker_count):
                    group.create_task(run_worker())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _prepare_item(self, index: int) -> None:
        """Fill the row at `index` from the cache, or queue its request."""
        try:
            content = await read_source(self._paths, self._context, self._sources[index])
            input_tokens = self._count_input_tokens(content)
        except (ToolError, OSError) as error:
            self._rows[index]["error"] = format_exception(error)
            return
        cache_key = self._request.get_cache_key(self._model.name, content)
        if (values := await run_in_thread(self._cache.get_values, cache_key)) is not None:
            self._rows[index] |= values
            return
        is_small = not content.images and len(content.text) <= _MAX_RETAINED_CHARACTERS
        pending = PendingRequest(cache_key, input_tokens, content if is_small else None)
        self._pending.setdefault(cache_key, pending).row_indexes.append(index)

    def _count_input_tokens(self, content: ItemContent) -> int:
        """Raise ToolError if the model cannot take `content`."""
        info = self._model.info
        if not (info.supports_images or content.has_text):
            raise ToolError(f"It is a picture with no readable text, and {self._model.name} cannot see pictures.")
        message = self._request.build_message(content)
        token_count = estimate_prefix_tokens(self._request.prompt) + estimate_message_tokens(message)
        if info.context_window and token_count > 0.9 * info.context_window:
            raise ToolError(f"At about {token_count:,} tokens, it is too long for {self._model.name}.")
        return token_count

    async def _confirm_large_job(self) -> None:
        """Raise DeniedError if the job is large and the user denies it."""
        if not (request_count := len(self._pending)):
            return
        input_tokens = sum(pending.input_tokens for pending in self._pending.values())
        mean_usage = TokenUsage(input_tokens // request_count, _OUTPUT_TOKENS_PER_FIELD * len(self._request.fields))
        mean_cost_usd = await self._model.estimate_cost_usd(mean_usage)
        if mean_cost_usd is None:
            is_expensive = input_tokens > MAX_UNASKED_TOKENS
            cost_text = "Unknown, because Sayso has no price for this model"
        else:
            is_expensive = mean_cost_usd * request_count > MAX_UNASKED_COST_USD
            cost_text = f"${mean_cost_usd * request_count:,.2f}"
        if is_expensive or request_count > MAX_UNASKED_REQUESTS:
            details = (
                ("Fields", ", ".join(self._request.fields)),
                ("Model", self._model.name),
                ("Text to send", f"About {input_tokens:,} tokens"),
                ("Estimated cost", cost_text),
            )
            title = f"Have the model read {format_count(request_count, 'item')}"
            plan = Plan(title, DetailsPreview(details), lambda context: "", effects=(Effect(_LARGE_EXTRACTION),))
            await self._context.request_approval(plan)

    async def _complete_request(self, pending: PendingRequest) -> None:
        try:
            async with self._limiter.acquire_slot():
                values = await self._fetch_values(pending)
        except ModelUnavailableError as error:
            self._fatal_error = str(error)
            values = {"error": self._fatal_error}
        except (ModelRequestError, InvalidAnswerError) as error:
            values = {"error": str(error)}
        except (ToolError, OSError) as error:
            values = {"error": format_exception(error)}
        for index in pending.row_indexes:
            self._rows[index] |= values

    async def _fetch_values(self, pending: PendingRequest) -> JsonObject:
        if self._fatal_error:
            raise ModelUnavailableError(self._fatal_error)
        content = pending.content or await read_source(
            self._paths, self._context, self._sources[pending.row_indexes[0]]
        )
        try:
            values = await self._request_values(content)
        except InvalidAnswerError as error:
            values = await self._request_values(content, previous_error=str(error))
        if content.has_text and (unverified_names := await run_in_thread(find_unverified_fields, values, content.text)):
            values["unverified"] = unverified_names
        # The key is computed again, because the item may have changed since it was first read.
        await run_in_thread(self._cache.store_values, self._request.get_cache_key(self._model.name, content), values)
        return values

    async def _request_values(self, content: ItemContent, previous_error: str = "") -> JsonObject:
        message = self._request.build_message(content, previous_error)
        reply = await self._model.request_reply(self._request.prompt, message, self._limiter.reduce_limit)
        self._limiter.raise_limit()
        return self._request.parse_answer(reply)
