"""What a chat may ask for besides its messages."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

TOOL_NAME = r"[\w.:/-]{1,128}"
MAX_TOOLS = 512


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    #: A JSON schema of the object that holds the arguments.
    parameters: dict[str, Any] = field(default_factory=dict)
    #: Whether a grammar holds every call to that schema.
    strict: bool = False

    def as_function(self) -> dict[str, Any]:
        """The form that templates and mlx-lm's parsers take."""
        parameters = self.parameters or {"type": "object", "properties": {}}
        described = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": described}


@dataclass(frozen=True, kw_only=True)
class ChatOptions:
    tools: Sequence[Tool] = ()
    tool_choice: Literal["auto", "none", "required"] = "auto"
    #: The name of the one tool that must be called.
    forced_tool: str | None = None
    parallel_tool_calls: bool = True
    #: What the content must match, after any reasoning. See `brazen.lm.grammars`.
    grammar: str | None = None
    thinking: bool | None = None
    reasoning_effort: str | None = None
    #: More variables for the template.
    template_options: Mapping[str, Any] = field(default_factory=dict)
    continue_final_message: bool = False

    @property
    def must_call(self) -> bool:
        return self.forced_tool is not None or self.tool_choice == "required"

    @property
    def callable_tools(self) -> list[Tool]:
        if self.forced_tool is not None:
            return [tool for tool in self.tools if tool.name == self.forced_tool]
        return [] if self.tool_choice == "none" else list(self.tools)

    @property
    def constrains_reply(self) -> bool:
        tools = self.callable_tools
        limits_calls = any(tool.strict or not self.parallel_tool_calls for tool in tools)
        return self.grammar is not None or self.must_call or limits_calls

    def check(self) -> None:
        """Raise ValueError if the options contradict each other."""
        if self.tool_choice not in ("auto", "none", "required"):
            raise ValueError(f"tool_choice cannot be {self.tool_choice!r:.60}.")
        if len(self.tools) > MAX_TOOLS:
            raise ValueError(f"There are {len(self.tools)} tools, and the limit is {MAX_TOOLS}.")
        names = [tool.name for tool in self.tools]
        for name in names:
            if not re.fullmatch(TOOL_NAME, name):
                raise ValueError(
                    f"The tool name {name!r:.60} should be 1 to 128 letters, digits or _ . : / -"
                )
            if names.count(name) > 1:
                raise ValueError(f"Two tools are named {name!r}.")
        if self.forced_tool is not None and self.forced_tool not in names:
            raise ValueError(f"The tool to call, {self.forced_tool!r:.60}, is not among the tools.")
        if self.must_call and not names:
            raise ValueError("tool_choice is 'required', but there are no tools.")
        if self.continue_final_message and self.grammar is not None:
            raise ValueError("A message that is continued cannot be held to a grammar or schema.")
