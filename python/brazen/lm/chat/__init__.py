"""Chats: from messages to a prompt and its grammar, and from the reply's text to its parts."""

from brazen.lm.chat.formats import ReplyFormat
from brazen.lm.chat.options import ChatOptions, Tool
from brazen.lm.chat.replies import Content, Event, Reasoning, ReplyParser, ToolCall
from brazen.lm.chat.turns import Chat, Turn

__all__ = [
    "Chat",
    "ChatOptions",
    "Content",
    "Event",
    "Reasoning",
    "ReplyFormat",
    "ReplyParser",
    "Tool",
    "ToolCall",
    "Turn",
]
