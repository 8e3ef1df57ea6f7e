"""Pieces from which random replies are made, so that they often reach the parser's corners."""

WORDS = (
    *("<think>", "</think>", "<tool_call>", "</tool_call>", "<|python_tag|>", "[TOOL_CALLS]"),
    *("[ARGS]", "[CALL_ID]", "<function=weather>", "</function>", "<parameter=city>"),
    *("</parameter>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>", "<|channel|>"),
    *("analysis", "final", " to=functions.clock", "<|message|>", "<|end|>", "<|start|>assistant"),
    *('{"name": "clock", "arguments": {}}', '{"name": "weather", "parameters": {"city": "'),
    *('"}}', "{}", "clock", "\\ud800", "NaN", "1e999", "<", "</", "[", "]", "{", '"', "\\", ";"),
    *(" ", "\n", "\n\n", "a"),
)
