"""What must hold for any reply. The property-based test and the fuzzer share it."""

import functools
import json
import re

from brazen.lm.chat import ChatOptions, ToolCall
from chat.samples import FAMILIES, QUESTION, WITH_TOOLS, chat_of, parse


@functools.cache
def turns():
    choices = (ChatOptions(), WITH_TOOLS, ChatOptions(tools=WITH_TOOLS.tools, grammar="start: /x/"))
    return [chat_of(name).prepare(QUESTION, each) for name in FAMILIES for each in choices]


def check_reply(turn, pieces):
    text = "".join(pieces)
    events = parse(turn, [text])
    assert parse(turn, pieces) == events
    calls = [event for event in events if isinstance(event, ToolCall)]
    for call in calls:
        assert call.name in [tool.name for tool in turn.form.tools]
        assert isinstance(json.loads(call.arguments.encode()), dict)
    if not calls and not turn.form.channels:
        kept = "".join(event.text for event in events)
        if not turn.form.thinking:
            assert kept == text
            return
        rest, opened = re.subn(r"\A\s*<think>", "", text)
        unopened = text.replace("</think>", "", turn.form.in_reasoning)
        possible = [unopened, rest.replace("</think>", "", opened)][: 1 + opened]
        assert "".join(kept.split()) in ["".join(each.split()) for each in possible]
