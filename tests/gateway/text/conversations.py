"""Conversations that reach the branches of real chat templates."""

from typing import Any

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "search",
            "description": "Finds \"text\" <fast> & 'well'.\n中文 🦊\t\\ \x01\x7f",
            "parameters": {
                "type": "object",
                "properties": {
                    "why": {"type": "string", "description": " The reason ", "enum": ["a", "it's"]},
                    "limit": {"type": "integer", "default": 10, "maximum": 2**64 - 1},
                    "weight": {"type": ["number", "null"], "minimum": 1e-07, "default": 0.3},
                    "tags": {"type": "array", "items": {"type": "string"}, "default": []},
                    "deep": {"type": "object", "properties": {"on": {"type": "boolean"}}},
                },
                "required": ["why"],
                "additionalProperties": False,
            },
        },
    },
    {
        "type": "function",
        "function": {
            "name": "now",
            "description": "Tells the time",
            "parameters": {"type": "object", "properties": {}},
        },
    },
]


def say(role: str, content: Any, **fields: Any) -> dict[str, Any]:
    return {"role": role, "content": content, **fields}


def call(name: str, arguments: Any) -> dict[str, Any]:
    function = {"name": name, "arguments": arguments}
    return {"id": f"{name:_<9}", "type": "function", "function": function}


def result(name: str, content: str) -> dict[str, Any]:
    return say("tool", content, tool_call_id=f"{name:_<9}", name=name)


ARGUMENTS = {"why": 'a\n"b"', "limit": 3, "weight": 2.0, "tags": ["é", None], "deep": {"on": True}}
SYSTEM = say("system", "Be brief.\n")
QUESTION = say("user", " What is 2 + 2? 你好\u3000")
CALLING = say(
    "assistant", "", tool_calls=[call("search", ARGUMENTS)], reasoning_content="\nLook.\n"
)

CONVERSATIONS = {
    "one turn": [QUESTION],
    "only a system turn": [SYSTEM],
    "several turns": [SYSTEM, QUESTION, say("assistant", "4"), say("user", "Why?")],
    "a late system turn": [QUESTION, say("assistant", "4"), SYSTEM, QUESTION],
    "ends with an answer": [QUESTION, say("assistant", "4", reasoning="Add.")],
    "thinking in the content": [
        say("system", "Help. /no_think"),
        QUESTION,
        say("assistant", "<think>\nAdd.\n</think>\n\n4"),
        QUESTION,
        say("assistant", "<think>\nAgain.\n</think>\n\n4"),
    ],
    "content in parts": [
        say("user", [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}])
    ],
    "a tool loop": [SYSTEM, QUESTION, CALLING, result("search", '{"hits": 1}')],
    "a finished tool loop": [
        QUESTION,
        CALLING,
        result("search", "1"),
        say("assistant", "4"),
        QUESTION,
    ],
    "null content": [QUESTION, {**CALLING, "content": None}, result("search", "1")],
    "two calls": [
        QUESTION,
        say("assistant", "On it.", tool_calls=[call("search", ARGUMENTS), call("now", {})]),
        result("search", "1"),
        result("now", "noon"),
    ],
    "arguments as text": [QUESTION, say("assistant", "", tool_calls=[call("now", '{"p":')])],
    "an unknown role": [QUESTION, say("narrator", "Later.")],
}

VARIABLES: list[dict[str, Any]] = [
    {},
    {"enable_thinking": True, "reasoning_effort": "low"},
    {"enable_thinking": False},
    {"reasoning_effort": "high", "tools_in_user_message": False},
    {"preserve_thinking": False, "builtin_tools": ["search", "code_interpreter"]},
]
