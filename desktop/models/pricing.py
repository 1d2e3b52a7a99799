"""Request costs in US dollars. The price list is slow to import, so call these functions on a worker thread."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

lazy from genai_prices.types import PriceCalculation

from desktop.agent.messages import CompactionSummary, Message, Reply, TokenUsage, UsageRecord, UserMessage
from desktop.agent.model_info import ModelRef
from desktop.common.threads import pause_gc_for_import
from desktop.models.registry import load_presets
from desktop.settings.schema import ModelPrice, ProviderSettings

_DEFAULT_BASE_URLS = {"anthropic": "https://api.anthropic.com", "openai": "https://api.openai.com"}


@dataclass(frozen=True)
class CostSummary:
    """The token usage and cost of one or more requests."""

    usage: TokenUsage = TokenUsage()
    cost_usd: float = 0  # of the requests whose price is known
    cache_savings_usd: float = 0  # saved by cache reads, minus the extra cost of cache writes
    unpriced_models: frozenset[str] = frozenset()  # the models whose price is unknown

    def __add__(self, other: CostSummary) -> CostSummary:
        other_counts = vars(other.usage)
        return CostSummary(
            usage=TokenUsage(**{name: count + other_counts[name] for name, count in vars(self.usage).items()}),
            cost_usd=self.cost_usd + other.cost_usd,
            cache_savings_usd=self.cache_savings_usd + other.cache_savings_usd,
            unpriced_models=self.unpriced_models | other.unpriced_models,
        )


def calculate_cost(model: str, usage: TokenUsage, providers: Mapping[str, ProviderSettings]) -> CostSummary:
    """Return the cost of one request to `model`, which has the form "provider/model"."""
    model_ref = ModelRef.parse(model)
    provider = providers.get(model_ref.provider)
    cost = _calculate_request_cost(provider, model_ref.model_id, usage) if provider else None
    if usage.reported_cost_usd:
        return CostSummary(usage, usage.reported_cost_usd)
    if provider is None or cost is None:
        return CostSummary(usage, unpriced_models=frozenset([model]))
    uncached_usage = replace(usage, cache_read_tokens=0, cache_write_tokens=0)
    uncached_cost = _calculate_request_cost(provider, model_ref.model_id, uncached_usage) or 0
    return CostSummary(usage, cost, uncached_cost - cost)


def calculate_turn_costs(
    messages: Iterable[Message], providers: Mapping[str, ProviderSettings]
) -> list[tuple[UserMessage, CostSummary]]:
    """Return each user message in `messages` with the cost of the turn that it starts."""
    turns: list[tuple[UserMessage, CostSummary]] = []
    for message in messages:
        if isinstance(message, UserMessage):
            turns.append((message, CostSummary()))
        elif turns and isinstance(message, Reply | CompactionSummary | UsageRecord) and message.model:
            user_message, turn_cost = turns[-1]
            turns[-1] = user_message, turn_cost + calculate_cost(message.model, message.usage, providers)
    return turns


def look_up_context_window(provider: ProviderSettings, model_id: str) -> int | None:
    """Return the context window in the price list, for a hosted provider that does not report one."""
    address = provider.base_url or _DEFAULT_BASE_URLS.get(provider.kind, "")
    calculation = _look_up_price(address, model_id, TokenUsage()) if address.startswith("https:") else None
    return calculation.model.context_window if calculation else None


def format_dollars(amount: float) -> str:
    """Format `amount` with two decimals, or with four if it is below about ten cents."""
    decimal_places = 4 if 0 < abs(amount) < 0.095 else 2
    sign = "-" if round(amount, decimal_places) < 0 else ""
    return f"{sign}${abs(amount):,.{decimal_places}f}"


def _calculate_request_cost(provider: ProviderSettings, model_id: str, usage: TokenUsage) -> float | None:
    if model_id in provider.prices:
        return _apply_price(provider.prices[model_id], usage)
    if provider.kind == "local" or any(
        preset.base_url and not preset.keys and preset.base_url == provider.base_url
        for preset in load_presets().values()
    ):
        return None if model_id.endswith((":cloud", "-cloud")) else 0  # Ollama bills for its cloud models
    # A gateway in front of Anthropic or OpenAI is assumed to charge their prices.
    for address in (provider.base_url, _DEFAULT_BASE_URLS.get(provider.kind, "")):
        if address.startswith("https:") and (calculation := _look_up_price(address, model_id, usage)):
            return float(calculation.total_price)
    return None


def _apply_price(price: ModelPrice, usage: TokenUsage) -> float:
    cache_read_price = price.cache_read or price.input
    cache_write_price = price.cache_write or price.input
    uncached_tokens = max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens)
    return (
        uncached_tokens * price.input
        + usage.cache_read_tokens * cache_read_price
        + usage.cache_write_tokens * cache_write_price
        + usage.output_tokens * price.output
    ) / 1e6


@lru_cache(maxsize=8192)
def _look_up_price(address: str, model_id: str, usage: TokenUsage) -> PriceCalculation | None:
    with pause_gc_for_import():
        import genai_prices.data

    pricing_usage = genai_prices.Usage(
        input_tokens=max(usage.input_tokens, usage.cache_read_tokens + usage.cache_write_tokens),
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        web_searches=usage.search_count,
    )
    try:
        return genai_prices.calc_price(pricing_usage, model_id.removeprefix("models/"), provider_api_url=address)
    except LookupError:
        return None
