"""The gateway's own shapes for a conversation. They are plain JSON, as the journal keeps them."""

import re
from typing import NotRequired, TypedDict

from harness.values import Json

_THINKING = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)


class ToolRequest(TypedDict):
    id: str
    name: str
    arguments: str  # as the model wrote them, which may not be JSON


class Message(TypedDict):
    role: str  # system, user or assistant
    text: str
    tool_calls: NotRequired[list[ToolRequest]]
    truncated: NotRequired[bool]  # cut at the token limit
    raw: NotRequired[Json]  # as the provider sent it: some check it on the next turn


class Prompt(TypedDict):
    messages: list[Message]
    schema: Json  # of the answer, or None for text
    options: dict[str, Json]


def without_thinking(text: str) -> str:
    return _THINKING.sub("", text).strip()
