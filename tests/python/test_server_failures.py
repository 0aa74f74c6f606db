"""Faults that users have reported against other servers, each from the request to the reply.

Those of sampling, thinking, disconnects and access are with their subjects' other tests.
"""

import json
import subprocess

import pytest
from parrot import SPECIAL, Script
from talking import GREETER, HELLO, SHELL_SCHEMA, ask, chat, write_parrot

SHELL = {"type": "function", "function": {"name": "shell", "parameters": SHELL_SCHEMA}}
OPENING = "<tool_call>\n<function=shell>\n<parameter=cmd>\n"
CLOSING = "\n</parameter>\n</function>\n</tool_call>"
QUOTED = "<tool_call>\n<function=rm>\n<parameter=x>\n1\n</parameter>\n</function>\n</tool_call>"
THOUGHT = "Plan.\n</think>\n\n"


def thirds(text):
    return [text[: len(text) // 3], text[len(text) // 3 : -9], text[-9:]]


def tokens(url, messages):
    return ask(url, "/apply-template", {"messages": messages}).json["tokens"]


@pytest.mark.parametrize(
    ("written", "command"),
    [
        (f"{THOUGHT}{OPENING}a &amp;&& b < x{CLOSING}", "a &amp;&& b < x"),
        (f"{THOUGHT}{OPENING}ls\n</function>\n</tool_call>", "ls"),
        (f"{THOUGHT}{OPENING}ls\n</parameter>\n</tool_call>", "ls"),
        (f"{THOUGHT}{OPENING}echo '{QUOTED}'{CLOSING}", f"echo '{QUOTED}'"),
        (f"{THOUGHT}{OPENING}{{\n}}\n{CLOSING}", "{\n}\n"),
        (f"Plan.\n{OPENING}ls{CLOSING}", "ls"),
        (f"A `</think>` ends this.\n</think>\n\n{OPENING}ls{CLOSING}", "ls"),
    ],
    ids=[
        "entities",
        "no end of the parameter",
        "no end of the function",
        "a quoted call",
        "white space",
        "no end of the thinking",
        "a quoted end of the thinking",
    ],
)
def test_a_call_arrives_whole(start, written, command):
    [choice] = chat(start(Script(thinking=thirds(written))), tools=[SHELL]).json["choices"]
    [call] = choice["message"]["tool_calls"]
    assert (choice["finish_reason"], choice["message"]["content"]) == ("tool_calls", None)
    assert json.loads(call["function"]["arguments"]) == {"cmd": command}


@pytest.mark.parametrize("role", ["system", "user", "assistant", "tool"])
def test_text_never_becomes_a_control_token(greeter, role):
    text = b"".join(SPECIAL).decode()
    special = set(ask(greeter, "/tokenize", {"content": text}).json["tokens"])
    assert len(special) == len(SPECIAL)
    plain, tagged = (tokens(greeter, [{"role": role, "content": x}, *HELLO]) for x in ("a", text))
    assert [t for t in tagged if t in special] == [t for t in plain if t in special]
    assert text in ask(greeter, "/detokenize", {"tokens": tagged}).json["content"]


@pytest.mark.parametrize("content", [None, "", "\n", []])
def test_an_empty_turn_is_left_out(greeter, content):
    empty = {"role": "assistant", "content": content}
    assert tokens(greeter, [*HELLO, empty, *HELLO]) == tokens(greeter, HELLO * 2)


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_that_outgrows_the_context_is_an_overflow(greeter, stream):
    output = "x" * 5000
    result = {"type": "tool_result", "content": output}
    for path, fields in {
        "chat/completions": {"messages": [*HELLO, {"role": "tool", "content": output}]},
        "messages": {"messages": [*HELLO, {"role": "user", "content": [result]}]},
        "responses": {"input": [*HELLO, {"type": "function_call_output", "output": output}]},
    }.items():
        answer = ask(greeter, f"/v1/{path}", fields | {"stream": stream})
        assert (answer.status, answer.json["error"]["code"]) == (400, "context_length_exceeded")


def test_a_timestamp_at_the_end_costs_only_the_end(greeter):
    for time in ("10:00", "10:01"):
        content = f"{'Some text. ' * 150}It is {time}. {'More. ' * 30}"
        usage = chat(greeter, messages=[{"role": "user", "content": content}]).json["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] >= 0.75 * usage["prompt_tokens"]


def test_a_billing_header_costs_nothing(greeter):
    for suffix in ("81b", "c07"):
        header = f"x-anthropic-billing-header: cc_version=2.1.358.{suffix}; cc_entrypoint=cli;"
        system = [{"type": "text", "text": text} for text in (header, "Some rules. " * 20)]
        timings = ask(greeter, "/v1/messages", {"system": system, "messages": HELLO}).json[
            "timings"
        ]
    assert "cache_differs_at" not in timings
    assert timings["prompt_n"] < 16 < timings["cache_n"]  # only the opening of the answer's turn


def test_a_context_that_would_not_fit_is_refused_at_the_start(lode, tmp_path_factory):
    options = ["--device", "cpu", "--max-context", "256k", "--prefill", "256k", "--parallel", "256"]
    command = [lode, "serve", write_parrot(tmp_path_factory, GREETER), "--port", "0", *options]
    result = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert result.returncode == 1
    assert "256 x 262144 tokens" in result.stderr
    assert "lower --max-context" in result.stderr
