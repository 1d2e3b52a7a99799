"""Recognising replies that must not be shown as answers: a tool call written as text, or text posing as Sayso's."""

import re
from collections.abc import Iterable
from dataclasses import replace

from desktop.agent.messages import Reply, ToolSpec

_CODE_PATTERN = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.S)
_FORGED_LINE_PATTERN = re.compile(r"^[ \t*_]*(?:\[Sayso:|<data-[0-9a-f]+>)", re.M)
_EXPLANATION_PATTERN = re.compile(r"\b(?:examples?|for instance|e\.g\.|syntax|signature|parameters? (?:is|are))", re.I)
_TOOL_QUESTION_PATTERN = re.compile(r"\b(?:explain|describe|example|syntax|how (?:do|does|would|to)|what)\b", re.I)
_MARKUP_PATTERN = re.compile(r"[<\[{]")
_MAX_ARGUMENT_DISTANCE = 160  # characters from a tool's name to its first argument's name
_MAX_PREFIX_CHARACTERS = 80


def separate_leading_reasoning(reply: Reply) -> Reply:
    """Move the text before an unmatched </think> to `thinking`. Some templates put the opening tag in the prompt."""
    reasoning, closing_tag, answer = reply.text.partition("</think>")
    if not closing_tag or "<think>" in reasoning or "</think>" not in _CODE_PATTERN.sub("", reply.text):
        return reply
    return replace(reply, text=answer.lstrip(), thinking=reply.thinking + reasoning.strip())


def has_forged_app_text(text: str) -> bool:
    """Return whether a line of `text` imitates a note from Sayso or the frame of a tool result."""
    return ("[Sayso:" in text or "<data-" in text) and bool(_FORGED_LINE_PATTERN.search(_CODE_PATTERN.sub("", text)))


def find_text_call(text: str, specs: Iterable[ToolSpec], user_text: str) -> str | None:
    """Return the name of the tool in `specs` that `text` tries to call, in any syntax.

    A call is a tool's name followed by one of its parameters as a key. It is left alone if it is part of a sentence or
    an example, or if `user_text` asks about the tool.
    """
    for spec in specs:
        if spec.name not in text:
            continue
        is_explanation = bool(_EXPLANATION_PATTERN.search(text)) or _is_question_about_tool(user_text, spec.name)
        for match in re.finditer(rf"(?<![^\W_]){re.escape(spec.name)}(?!\w)", text):
            prefix = text[max(0, match.start() - _MAX_PREFIX_CHARACTERS) : match.start()].rpartition("\n")[2]
            if not _has_arguments(text[match.end() : match.end() + _MAX_ARGUMENT_DISTANCE], spec):
                continue
            if "<tool_call>" in _CODE_PATTERN.sub("", text[: match.start()]):
                return spec.name
            if not is_explanation and _is_call_prefix(prefix):
                return spec.name
    return None


def _is_call_prefix(prefix: str) -> bool:
    """Return whether `prefix`, the start of a tool name's line, is markup or a label rather than a sentence."""
    if _MARKUP_PATTERN.search(prefix):
        return True
    is_list_item = bool(re.match(r"\s*(?:[-*•|]|\d+\.)\s", prefix))
    follows_word = bool(re.search(r"\w +[`*]*\Z", prefix)) and not re.fullmatch(
        r"\W*(?:call\w*|tool) +\W*", prefix, re.I
    )
    return not (is_list_item or follows_word)


def _is_question_about_tool(user_text: str, tool_name: str) -> bool:
    is_about_tool = tool_name in user_text or bool(re.search(r"\btools?\b", user_text, re.I))
    return is_about_tool and bool(_TOOL_QUESTION_PATTERN.search(user_text))


def _has_arguments(following_text: str, spec: ToolSpec) -> bool:
    if re.match(r"""\(\s*[)"'{\[]|\W{0,4}(?:arguments|parameters)\W{1,4}\{""", following_text):
        return True
    names = "|".join(map(re.escape, spec.schema.get("properties", ())))
    return bool(names and re.search(rf"""\b(?:{names})(?:\\?["']?\s*[:=]|["']?>|</)""", following_text))
