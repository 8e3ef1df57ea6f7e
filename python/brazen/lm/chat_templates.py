"""Chat templates as Jinja text. Some files give only the name of one that llama.cpp builds in."""

import json
from typing import Any

Templates = str | dict[str, str] | None

_CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def _mistral(before: str, after: str, answer: str = "message.content") -> str:
    """Before version 7 a system message opens the user's turn. The versions differ in spaces."""
    return (
        "{% for message in messages %}"
        "{% if loop.first or loop.previtem.role not in ('system', 'user') %}"
        f"{{{{ '{before}[INST]{after}' }}}}"
        "{% endif %}"
        "{% if message.role == 'system' %}{{ message.content + '\\n\\n' }}"
        f"{{% elif message.role == 'user' %}}{{{{ message.content + '{before}[/INST]' }}}}"
        f"{{% else %}}{{{{ '{after}' + {answer} + '</s>' }}}}"
        "{% endif %}{% endfor %}"
    )


def _mistral_v7(after: str) -> str:
    return (
        f"{{% for message in messages %}}{{% set text = '{after}' + message.content %}}"
        "{% if message.role == 'system' %}{{ '[SYSTEM_PROMPT]' + text + '[/SYSTEM_PROMPT]' }}"
        "{% elif message.role == 'user' %}{{ '[INST]' + text + '[/INST]' }}"
        "{% else %}{{ text + '</s>' }}"
        "{% endif %}{% endfor %}"
    )


BUILT_IN = {
    "chatml": _CHATML,
    "mistral-v1": _mistral(" ", " "),
    "mistral-v3": _mistral("", " ", "message.content.strip()"),
    "mistral-v3-tekken": _mistral("", ""),
    "mistral-v7": _mistral_v7(" "),
    "mistral-v7-tekken": _mistral_v7(""),
}


def _as_jinja(template: Any) -> str:
    if not isinstance(template, str):
        raise ValueError(f"A chat template should be text, but is {template!r:.60}.")
    template = template.removeprefix("\ufeff")
    if "{{" in template or "{%" in template:
        return template
    # The error waits for a chat, since the model can still continue plain text.
    problem = (
        f"The chat template {template!r:.60} is neither Jinja nor one of these names: "
        f"{', '.join(BUILT_IN)}."
    )
    failure = f"{{{{ raise_exception({json.dumps(problem, ensure_ascii=False)}) }}}}"
    return BUILT_IN.get(template.strip(), failure)


def resolve_templates(given: Any) -> Templates:
    """One template, or several by name, from any of the forms that files have."""
    if isinstance(given, list):
        given = {entry["name"]: entry["template"] for entry in given}
    named = given if isinstance(given, dict) else {"default": given}
    named = {name: _as_jinja(template) for name, template in named.items() if template}
    return named if named.keys() - {"default"} else named.get("default")


def by_name(templates: Templates) -> dict[str, str]:
    """Each template under its name. A single one is called `default`."""
    return {"default": templates} if isinstance(templates, str) else dict(templates or {})
