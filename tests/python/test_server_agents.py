"""Messages and Responses, the protocols of Claude Code and Codex, through their makers' clients."""

import json
from functools import partial

import anthropic
import pytest
from talking import HELLO, SHELL_ARGUMENTS, SHELL_SCHEMA, ask, caller, client

SHELL_FOR_MESSAGES = {"name": "shell", "input_schema": SHELL_SCHEMA}
SHELL_FOR_RESPONSES = {"type": "function", "name": "shell", "parameters": SHELL_SCHEMA}


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def message(request):
    def send(url, messages=HELLO, max_tokens=500, **fields):
        api = anthropic.Anthropic(base_url=url, api_key="none", max_retries=0).messages
        fields |= {"model": "any", "messages": messages, "max_tokens": max_tokens}
        if not request.param:
            return api.create(**fields)
        with api.stream(**fields) as stream:
            return stream.get_final_message()

    return send


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def respond(request):
    def send(url, history=HELLO, **fields):
        api = client(url).responses
        if not request.param:
            return api.create(model="any", input=history, **fields)
        with api.stream(model="any", input=history, **fields) as stream:
            events = list(stream)
        assert [event.sequence_number for event in events] == list(range(len(events)))
        items = [event.item.id for event in events if event.type == "response.output_item.done"]
        assert items == [item.id for item in events[-1].response.output]
        return events[-1].response

    return send


def count(url, **fields):
    return ask(url, "/v1/messages/count_tokens", {"messages": HELLO} | fields).json["input_tokens"]


def chat_count(url, **fields):
    return len(ask(url, "/apply-template", {"messages": HELLO} | fields).json["tokens"])


def test_a_message_has_thinking_and_text(greeter, message):
    reply = message(greeter)
    thinking, text = reply.content
    assert (thinking.thinking, text.text) == ("Let me see.", "Hello there!")
    assert thinking.signature
    assert reply.stop_reason == "end_turn"
    assert reply.usage.input_tokens + reply.usage.cache_read_input_tokens == count(greeter)


def test_a_message_says_why_it_ended(greeter, message):
    plain = partial(message, greeter, thinking={"type": "disabled"})
    assert plain(max_tokens=1).stop_reason == "max_tokens"
    reply = plain(stop_sequences=["ere"])
    assert (reply.content[0].text, reply.stop_sequence) == ("Hello th", "ere")
    assert reply.stop_reason == "stop_sequence"


def test_a_last_assistant_message_is_continued(greeter, message):
    reply = message(greeter, [*HELLO, {"role": "assistant", "content": "Hello"}])
    assert [block.text for block in reply.content] == [" there!"]


def test_omitted_thinking_still_hits_the_cache(greeter, message):
    omitted = {"extra_body": {"thinking": {"type": "adaptive", "display": "omitted"}}}
    first = message(greeter, **omitted)
    assert first.content[0].thinking == ""
    turn = {"role": "assistant", "content": [block.model_dump() for block in first.content]}
    second = message(greeter, [*HELLO, turn, *HELLO], **omitted)
    assert second.usage.cache_read_input_tokens >= count(greeter) + first.usage.output_tokens - 1


def test_a_tool_loop_in_messages(shell_user, message):
    reply = message(shell_user, tools=[SHELL_FOR_MESSAGES])
    use = reply.content[-1]
    assert [block.type for block in reply.content] == ["thinking", "text", "tool_use"]
    assert (use.name, use.input, reply.stop_reason) == ("shell", SHELL_ARGUMENTS, "tool_use")

    turn = {"role": "assistant", "content": [block.model_dump() for block in reply.content]}
    result = {"type": "tool_result", "tool_use_id": use.id, "content": "a.txt"}
    call = {"function": {"name": "shell", "arguments": json.dumps(use.input)}}
    same_in_chat = [
        {"role": "assistant", "content": "Looking.", "reasoning": "Plan.", "tool_calls": [call]},
        {"role": "tool", "content": "a.txt"},
    ]
    history = [*HELLO, turn, {"role": "user", "content": [result]}]
    assert count(shell_user, messages=history) == chat_count(
        shell_user, messages=HELLO + same_in_chat
    )


def test_claude_codes_habits_leave_the_prompt_alone(greeter):
    header = {"type": "text", "text": "x-anthropic-billing-header: cc_version=2.1; cch=123;"}
    rules = {"type": "text", "text": "Rules", "cache_control": {"type": "ephemeral"}}
    assert count(greeter, system=[header, rules]) == count(greeter, system="Rules") > count(greeter)

    blocks = [{"type": "redacted_thinking", "data": "x"}, {"type": "text", "text": "Hi"}]
    late = [*HELLO, {"role": "system", "content": blocks}]
    assert count(greeter, messages=late) == count(greeter, messages=HELLO * 2)


def test_a_deferred_tool_is_defined_where_it_is_loaded(shell_user, message):
    tools = [SHELL_FOR_MESSAGES | {"defer_loading": True}, {"type": "web_search_1", "name": "web"}]
    assert count(shell_user, tools=tools) == count(shell_user)
    loading = {"type": "tool_result", "content": [{"type": "tool_reference", "tool_name": "shell"}]}
    history = [*HELLO, {"role": "user", "content": [loading]}]
    assert (
        count(shell_user, tools=tools, messages=history) > count(shell_user, messages=history) + 99
    )
    assert message(shell_user, history, tools=tools).content[-1].input == SHELL_ARGUMENTS


def test_a_response_has_reasoning_and_text(greeter, respond):
    reply = respond(greeter, "Hi")
    assert (reply.output[0].content[0].text, reply.output_text) == ("Let me see.", "Hello there!")
    assert (reply.status, reply.usage.input_tokens) == ("completed", count(greeter))
    short = respond(greeter, max_output_tokens=2, reasoning={"effort": "none"})
    assert (short.output_text, short.status) == ("Hello there", "incomplete")
    assert short.incomplete_details.reason == "max_output_tokens"


def test_encrypted_reasoning_still_hits_the_cache(greeter, respond):
    first = respond(greeter, include=["reasoning.encrypted_content"])
    reasoning = {"type": "reasoning", "encrypted_content": first.output[0].encrypted_content}
    answer = {"role": "assistant", "content": first.output_text}
    second = respond(greeter, [*HELLO, reasoning, answer, *HELLO])
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.total_tokens - 1


def test_a_tool_loop_in_responses(shell_user, respond):
    reply = respond(shell_user, tools=[SHELL_FOR_RESPONSES])
    call = reply.output[-1]
    assert [item.type for item in reply.output] == ["reasoning", "message", "function_call"]
    assert (call.name, json.loads(call.arguments)) == ("shell", SHELL_ARGUMENTS)

    result = {"type": "function_call_output", "call_id": call.call_id, "output": "a.txt"}
    history = [*HELLO, *(item.model_dump() for item in reply.output), result]
    same_in_chat = [
        {
            "role": "assistant",
            "content": "Looking.",
            "reasoning": "Plan.",
            "tool_calls": [{"function": {"name": "shell", "arguments": call.arguments}}],
        },
        {"role": "tool", "content": "a.txt"},
    ]
    tokens = respond(shell_user, history).usage.input_tokens
    assert tokens == chat_count(shell_user, messages=HELLO + same_in_chat)


def test_codexs_kinds_of_tools(start, respond):
    url = start(caller("files.patch", input="+ 1"))
    nested = {"type": "namespace", "name": "files", "tools": [{"type": "custom", "name": "patch"}]}
    call = respond(url, tools=[{"type": "web_search"}, nested]).output[-1]
    assert (call.type, call.namespace, call.name) == ("custom_tool_call", "files", "patch")
    assert call.input == "+ 1"


@pytest.mark.parametrize(
    ("path", "fields", "culprit"),
    [
        ("messages", {"tool_choice": {"type": "any"}}, "tool_choice"),
        (
            "messages",
            {"output_config": {"format": {"type": "json_schema"}}},
            "output_config.format.schema",
        ),
        ("messages", {"thinking": {"budget_tokens": "all"}}, "thinking.budget_tokens"),
        ("responses", {"previous_response_id": "resp_1"}, "previous_response_id"),
        ("responses", {"text": {"format": {"type": "yaml"}}}, "text.format.type"),
        ("responses", {"input": 5}, "input"),
        ("completions", {"prompt": ["a", "b"]}, "prompt"),
        ("completions", {"prompt": [99999]}, "prompt[0]"),
    ],
)
def test_a_bad_field_is_named(greeter, path, fields, culprit):
    answer = ask(greeter, f"/v1/{path}", {"messages": HELLO, "input": "Hi"} | fields)
    assert (answer.status, answer.json["error"]["param"]) == (400, culprit)
