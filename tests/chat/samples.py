"""Small tokenizers with the chat formats of several families, and ways to drive the chat layer."""

import functools
import itertools
import tempfile
from pathlib import Path

import numpy as np

from brazen.lm.chat import Chat, ChatOptions, Content, Reasoning, Tool, ToolCall
from brazen.lm.tokenizer_loading import load_tokenizer
from lm.samples import TEMPLATE
from lm.tokenizer_samples import byte_level_tokenizer, sentence_piece_tokenizer, write_folder

QUESTION = [{"role": "user", "content": "Is it warm?"}]
PLACE = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 4}, "days": {"enum": [1, 2]}},
    "required": ["city", "days"],
    "additionalProperties": False,
}
WEATHER, CLOCK = Tool("weather", "The forecast.", PLACE), Tool("clock")
WITH_TOOLS = ChatOptions(tools=[WEATHER, CLOCK])


def _template(call, prompt="", turn=("<|im_start|>{{ m.role }}\n", "<|im_end|>")):
    return (
        "{% if tools %}Tools: {{ tools | tojson }}{% endif %}{% for m in messages %}"
        f"{turn[0]}{{{{ m.content }}}}"
        f"{{% for c in m.tool_calls %}}{{% set tool_call = c.function %}}{call}{{% endfor %}}"
        f"{turn[1]}{{% endfor %}}{{% if add_generation_prompt %}}{prompt}{{% endif %}}"
    )


NAME, ARGUMENTS = "{{ tool_call.name }}", "{{ tool_call.arguments | tojson }}"
AS_JSON = f'{{"name": "{NAME}", "arguments": {ARGUMENTS}}}'
OPEN = "<|im_start|>assistant\n"
SWITCH = "{% if not enable_thinking %}<think>\n\n</think>\n\n{% endif %}"
NINE = "{% if c.id | length != 9 %}{{ raise_exception('An id has nine letters.') }}{% endif %}"
ALONE = "{% if loop.length > 1 %}{{ raise_exception('One call at a time.') }}{% endif %}"
TAGS = ("<think>", "</think>", "<tool_call>", "</tool_call>")
# Each family's template, special tokens and other added tokens.
FAMILIES = {
    "plain": (TEMPLATE, (), ()),
    "hermes": (_template(f"<tool_call>{AS_JSON}</tool_call>", OPEN + SWITCH), (), TAGS),
    "opened": (_template(f"<tool_call>{AS_JSON}</tool_call>", OPEN + "<think>\n\n"), (), TAGS),
    "spelled": (_template("", OPEN + "{# <think></think> #}"), (), ()),
    "xml": (_template(f"<tool_call>\n<function={NAME}></function></tool_call>", OPEN), (), TAGS),
    "glm": (_template(f"<tool_call>{NAME}<arg_key></tool_call>", OPEN), (), TAGS),
    "llama": (
        _template(
            f'{ALONE}{{"name": "{NAME}", "parameters": {ARGUMENTS}}}',
            turn=("<|start_header_id|>{{ m.role }}", "<|eot_id|>"),
        ),
        ("<|start_header_id|>", "<|eot_id|>", "<|python_tag|>"),
        (),
    ),
    "mistral": (
        _template(f"{NINE}[TOOL_CALLS]{NAME}[ARGS]{ARGUMENTS}"),
        ("[TOOL_CALLS]", "[ARGS]"),
        (),
    ),
    "mistral-list": (_template(f"{NINE}[TOOL_CALLS][{AS_JSON}]"), ("[TOOL_CALLS]",), ()),
    "harmony": (
        _template(
            f"{ALONE} to=functions.{NAME}<|message|>{ARGUMENTS}",
            "<|start|>assistant",
            ("<|start|>{{ m.role }}<|channel|>final<|message|>", "<|end|>"),
        ),
        [f"<|{name}|>" for name in ("start", "channel", "constrain", "message", "end", "call")]
        + ["<|return|>"],
        (),
    ),
}


def tokenizer_with(template, special=(), added=(), backend=None):
    backend = backend or byte_level_tokenizer()
    backend.add_special_tokens(list(special))
    backend.add_tokens(list(added))
    with tempfile.TemporaryDirectory() as folder:
        return load_tokenizer(write_folder(Path(folder), backend, chat_template=template), None)


@functools.cache
def tokenizer_of(family):
    if family == "sentencepiece":
        special = ("<|im_start|>", "<|im_end|>")
        return tokenizer_with(TEMPLATE, special, backend=sentence_piece_tokenizer())
    return tokenizer_with(*FAMILIES[family])


@functools.cache
def chat_of(family):
    return Chat(tokenizer_of(family))


def parse(turn, pieces):
    """The events of a reply that comes in `pieces`, with neighbouring texts of a kind joined."""
    parser = turn.parser()
    events = [event for piece in pieces for event in parser.feed(piece)] + parser.finish()
    joined = []
    for kind, group in itertools.groupby(events, type):
        run = list(group)
        joined += run if kind is ToolCall else [kind("".join(each.text for each in run))]
    assert Content("") not in events and Reasoning("") not in events
    return joined


def allowed_ids(mask):
    return np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little"))


def random_answer(matcher, tokenizer, seed):
    """What a model of no sense writes, if it favours added tokens and so comes to an end."""
    random, tokens = np.random.default_rng(seed), []
    added = list(tokenizer.added_tokens_decoder)
    for _ in range(2000):
        ids = allowed_ids(matcher.allowed(tokens[-1:]))
        favoured = np.intersect1d(ids, added)
        token = int(random.choice(favoured if len(favoured) and random.random() < 0.3 else ids))
        if token in tokenizer.eos_token_ids:
            return tokenizer.decode(tokens)
        tokens.append(token)
    raise AssertionError(f"The answer does not end: {tokenizer.decode(tokens)}")


def accepts(matcher, tokenizer, text):
    """Whether the grammar allows `text` as a whole answer."""
    ids = tokenizer.encode(text, add_special_tokens=False)
    before = []
    for token in [*ids, tokenizer.eos_token_id]:
        if token not in allowed_ids(matcher.allowed(before)):
            return False
        before = [token]
    return True
