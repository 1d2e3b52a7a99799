from dataclasses import dataclass, field

import pytest

from desktop.agent import loop
from desktop.agent.execution.gate import Gate
from desktop.agent.history import History
from desktop.agent.messages import ContextMessage, PromptConfig, Reply, ToolCall, ToolResult
from desktop.agent.step_config import StaleConfigError, StepConfig
from desktop.agent.tool import tool

COUNT_REPLY = Reply(calls=(ToolCall("", "count", {}),))


@dataclass
class ScriptedRun:
    replies: list
    history: History = field(default_factory=History)
    call_count: int = 0

    def count(self):
        self.call_count += 1

    async def reply(self, history):
        return self.replies.pop(0)

    async def run_turn(self, *plugins, max_steps=50):
        gate = Gate(self.history, {"count": tool(self.count, pure=True)})
        return await loop.run(self.history, self, gate, plugins, max_steps)


async def test_a_pending_call_runs_first_and_a_pause_is_not_an_answer():
    run = ScriptedRun([Reply(stop_reason="paused"), Reply("Done.")])
    run.history.add(COUNT_REPLY)
    assert await run.run_turn() == "answer"
    assert run.call_count == 1
    assert not run.replies


@pytest.mark.parametrize("stop_reason", ["cut_off", "refused"])
async def test_the_calls_of_an_unfinished_reply_never_run(stop_reason):
    run = ScriptedRun([Reply(calls=COUNT_REPLY.calls, stop_reason=stop_reason)])
    assert await run.run_turn() == stop_reason
    assert not run.call_count
    assert run.history.find_last(ToolResult).status == "failed"


async def test_the_model_is_warned_before_its_last_two_steps():
    run = ScriptedRun([COUNT_REPLY] * 5)
    assert await run.run_turn(max_steps=3) == "max_steps"
    assert run.call_count == 3
    assert run.history.messages[2] == ContextMessage(loop.STEP_LIMIT_WARNING)


async def test_a_plugin_can_end_the_turn():
    async def stop_after_two_calls(history):
        return "stopped" if run.call_count == 2 else None

    run = ScriptedRun([COUNT_REPLY] * 5)
    assert await run.run_turn(stop_after_two_calls) == "stopped"
    assert run.call_count == 2


async def test_the_loop_answers_with_nothing_but_a_provider_and_a_function():
    run = ScriptedRun([COUNT_REPLY, Reply("One.")])
    assert await loop.answer("Count", run, [tool(run.count, pure=True)]) == "One."
    assert run.call_count == 1


@dataclass
class ConfiguredRun:
    """A provider and the loop's `configure` callback. The only tool of config number N returns N."""

    replies: list
    history: History = field(default_factory=History)
    configs: list = field(default_factory=list)
    received_configs: list = field(default_factory=list)

    async def build_config(self, history):
        number = len(self.configs)

        def count():
            return number

        self.configs.append(StepConfig(PromptConfig("Be brief."), {"count": tool(count, pure=True)}))
        return self.configs[-1]

    async def reply(self, history):
        assert history.messages is self.history.messages
        self.received_configs.append(history.config)
        if isinstance(reply := self.replies.pop(0), Exception):
            raise reply
        return reply

    async def run_turn(self, max_steps=50):
        return await loop.run(self.history, self, Gate(self.history, {}), (), max_steps, self.build_config)

    def get_results(self):
        return [message.content for message in self.history.messages if isinstance(message, ToolResult)]


async def test_the_provider_and_the_gate_get_the_same_config_and_pending_calls_get_one_too():
    run = ConfiguredRun([COUNT_REPLY, COUNT_REPLY, Reply("Done.")])
    run.history.add(COUNT_REPLY)
    assert await run.run_turn() == "answer"
    assert run.get_results() == ["0", "1", "2"]
    assert run.received_configs == run.configs[1:]
    assert run.history.messages.count(PromptConfig("Be brief.")) == 1
    assert run.history.config is None


async def test_a_stale_config_is_recomputed_without_using_a_step():
    run = ConfiguredRun([StaleConfigError(), StaleConfigError(), COUNT_REPLY])
    assert await run.run_turn(max_steps=1) == "max_steps"
    assert run.get_results() == ["2"]
