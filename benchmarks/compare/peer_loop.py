"""Runs a streaming agent with one tool in a peer's environment. Arguments: peer_name wire url model_id max_steps."""

import asyncio
import sys
from collections.abc import AsyncIterable
from importlib import import_module
from pathlib import Path

peer_name, wire, url, model_id, max_steps = sys.argv[1:]


def read_file(path: str) -> str:
    """Read a file."""
    return Path(path).read_text()


async def run_pydantic_ai() -> None:
    library = import_module("pydantic_ai")
    if wire == "anthropic":
        provider = import_module("pydantic_ai.providers.anthropic").AnthropicProvider(api_key="dummy", base_url=url)
        model = import_module("pydantic_ai.models.anthropic").AnthropicModel(model_id, provider=provider)
    else:
        provider = import_module("pydantic_ai.providers.openai").OpenAIProvider(api_key="dummy", base_url=f"{url}/v1")
        models = import_module("pydantic_ai.models.openai")
        model_class = models.OpenAIChatModel if wire == "chat" else models.OpenAIResponsesModel
        model = model_class(model_id, provider=provider)

    async def consume_events(_: object, events: AsyncIterable[object]) -> None:
        async for _ in events:
            pass

    limits = library.UsageLimits(request_limit=int(max_steps))
    await library.Agent(model, tools=[read_file]).run("Go", usage_limits=limits, event_stream_handler=consume_events)


async def run_openai_agents() -> None:
    library = import_module("agents")
    library.set_tracing_disabled(True)
    client = import_module("openai").AsyncOpenAI(api_key="dummy", base_url=f"{url}/v1")
    model_class = library.OpenAIChatCompletionsModel if wire == "chat" else library.OpenAIResponsesModel
    model = model_class(model_id, client)
    agent = library.Agent(name="bench", model=model, tools=[library.function_tool(read_file)])
    async for _ in library.Runner.run_streamed(agent, "Go", max_turns=int(max_steps)).stream_events():
        pass


asyncio.run(run_pydantic_ai() if peer_name == "pydantic-ai" else run_openai_agents())
