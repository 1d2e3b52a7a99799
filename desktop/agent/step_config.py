"""The immutable configuration that the loop computes before each step and gives to both provider and gate."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from desktop.agent.messages import PromptConfig
from desktop.agent.model_info import ModelInfo, ModelRef
from desktop.agent.tool import MAX_RESULT_CHARACTERS, Tool


@dataclass(frozen=True)
class StepConfig:
    prompt: PromptConfig  # the system prompt and the tool definitions that the model receives
    tools: Mapping[str, Tool]  # every tool that the gate may run, including those that `prompt` omits
    result_limit: int = MAX_RESULT_CHARACTERS  # the maximum number of characters in one tool result
    model: ModelRef = field(default_factory=ModelRef)
    model_info: ModelInfo = field(default_factory=ModelInfo)


class StaleConfigError(Exception):
    """The step's config no longer describes the model, so the loop must compute a new one and request again.

    This uses up no step, so a provider must raise it only a bounded number of times for each cause.
    """
