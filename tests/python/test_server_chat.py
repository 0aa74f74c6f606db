"""Chat Completions and Completions, through the real client and the real engine."""

import json
import math
from dataclasses import replace
from functools import partial

import openai
import pytest
from parrot import Script
from talking import (
    GREETER,
    HELLO,
    SHELL_ARGUMENTS,
    SHELL_SCHEMA,
    ask,
    call_pieces,
    chat,
    client,
)

SHELL = {"type": "function", "function": {"name": "shell", "parameters": SHELL_SCHEMA}}
OTHER = {"type": "function", "function": {"name": "other"}}


def complete(url, messages=HELLO, **fields):
    """The reply, which is checked to be the same when it is streamed."""
    completions = client(url).chat.completions
    whole = completions.create(model="any", messages=messages, **fields)
    chunks = list(
        completions.create(
            model="any",
            messages=messages,
            stream=True,
            stream_options={"include_usage": True},
            **fields,
        )
    )
    assert chunks[0].choices[0].delta.role == "assistant"
    assert chunks[-2].choices[0].finish_reason == whole.choices[0].finish_reason
    assert chunks[-1].choices == []
    assert chunks[-1].usage.total_tokens == whole.usage.total_tokens
    deltas = [chunk.choices[0].delta for chunk in chunks[:-1]]
    message = whole.choices[0].message
    for name in ("content", "reasoning_content"):
        streamed = "".join(getattr(delta, name, None) or "" for delta in deltas)
        assert streamed == (getattr(message, name, None) or "")
    calls = []
    for call in (call for delta in deltas for call in delta.tool_calls or []):
        if call.id:
            calls.append([call.function.name, ""])
        calls[call.index][1] += call.function.arguments
    assert calls == [[c.function.name, c.function.arguments] for c in message.tool_calls or []]
    return whole


def said(reply):
    choice = reply.choices[0]
    thinking = getattr(choice.message, "reasoning_content", None)
    return thinking, choice.message.content, choice.finish_reason


def test_thinking_is_apart_from_the_answer(greeter):
    reply = complete(greeter)
    assert said(reply) == ("Let me see.", "Hello there!", "stop")
    assert reply.usage.completion_tokens == reply.timings["predicted_n"] == 9
    assert reply.usage.completion_tokens_details.reasoning_tokens == 5
    assert reply.usage.prompt_tokens == reply.timings["prompt_n"] + reply.timings["cache_n"]
    assert reply.timings["predicted_per_second"] > 0


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_effort": "none"},
        {"reasoning": {"effort": "minimal"}},
        {"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "high"},
    ],
)
def test_thinking_can_be_turned_off(greeter, fields):
    assert said(complete(greeter, extra_body=fields)) == (None, "Hello there!", "stop")


def test_limits_and_stops(greeter):
    assert said(complete(greeter, max_tokens=2)) == ("Let me", "", "length")
    assert said(complete(greeter, max_completion_tokens=10**9))[1:] == ("Hello there!", "stop")
    assert said(complete(greeter, stop=["me", "o th"])) == ("Let me see.", "Hell", "stop")


def test_the_next_turn_reads_only_what_is_new(greeter):
    first = chat(greeter).json
    later = [first["choices"][0]["message"], {"role": "system", "content": "Late"}, *HELLO]
    second = chat(greeter, messages=HELLO + later).json
    assert second["timings"]["cache_n"] >= first["usage"]["total_tokens"] - 1


def test_a_thinking_budget_leaves_room_for_the_answer(start):
    url = start(Script(thinking=" on and onward", plain="Hello there!", loop=["thinking"]))
    thinking, answer, finish = said(complete(url, extra_body={"reasoning_budget_tokens": 4}))
    assert thinking.startswith(" on and onward on\n\nMy time")
    assert (answer, finish) == ("Hello there!", "stop")
    reply = complete(url, max_tokens=1024)
    assert said(reply)[1] == "Hello there!"
    assert 512 < reply.usage.completion_tokens < 600
    assert (
        complete(url, max_tokens=9, extra_body={"thinking_budget": 4}).usage.completion_tokens == 9
    )


def test_a_budget_that_the_thinking_keeps_changes_nothing(greeter):
    reply = complete(greeter, extra_body={"thinking_budget": 7})
    assert said(reply) == ("Let me see.", "Hello there!", "stop")


def test_a_turn_that_ends_in_its_thinking_goes_on(start):
    url = start(Script(thinking="Hmm", plain="Hello there!"))
    assert said(complete(url)) == ("Hmm", "Hello there!", "stop")


def test_bytes_become_whole_characters(start):
    url = start(Script(plain=["a", b"\xe4\xbd", b"\xa0", b"\xff", "b", b"\xf0\x9f"]))
    assert said(complete(url, reasoning_effort="none"))[1] == "a你\ufffdb\ufffd"


@pytest.mark.parametrize(
    "fields",
    [
        {"presence_penalty": 1.5},
        {"frequency_penalty": 1.5},
        {"repeat_penalty": 5},
        {"temperature": 2},
    ],
)
def test_sampling_fields_take_effect(start, fields):
    url = start(Script(plain=["one", " two"], loop=["plain"], margin=0.5))
    greedy = {"reasoning_effort": "none", "max_tokens": 6, "temperature": 0, "seed": 1}

    def text(**more):
        return chat(url, **greedy | more).json["choices"][0]["message"]["content"]

    assert text() == "one two" * 3
    assert text(**fields) == text(**fields) != text()
    assert text(temperature=2, top_k=1, presence_penalty=0) == text()


def test_log_probabilities_are_those_of_the_answers_tokens(start):
    url = start(replace(GREETER, margin=1))
    create = partial(
        client(url).chat.completions.create, model="any", messages=HELLO, temperature=0
    )
    assert create().choices[0].logprobs is None
    entries = create(logprobs=True, top_logprobs=2).choices[0].logprobs.content
    assert [entry.token for entry in entries] == ["Hello", " there", "!"]
    for entry in entries[:2]:  # The parrot's token leads the end of its turn by the margin.
        best, second = entry.top_logprobs
        assert (bytes(best.bytes).decode(), best.logprob) == (entry.token, entry.logprob)
        assert (second.token, best.logprob - second.logprob) == (
            "<|im_end|>",
            pytest.approx(1, 0.01),
        )
        assert 0.005 < math.exp(best.logprob) < 0.05

    chunks = [c.choices[0].logprobs for c in create(logprobs=True, top_logprobs=2, stream=True)]
    assert [entry for chunk in chunks if chunk for entry in chunk.content] == entries
    stopped = create(logprobs=True, stop=" there!").choices[0].logprobs.content
    assert [(entry.token, entry.top_logprobs) for entry in stopped] == [("Hello", [])]

    fields = {"model": "any", "temperature": 0}
    columns = (
        client(url).completions.create(prompt="\n\n", logprobs=1, **fields).choices[0].logprobs
    )
    assert columns.top_logprobs == [{entry.token: entry.logprob} for entry in entries]
    assert columns.text_offset == [0, 5, 11]
    response = client(url).responses.create(input="Hi", top_logprobs=2, **fields)
    listed = response.output[-1].content[0].logprobs
    assert [entry.model_dump() for entry in listed] == [entry.model_dump() for entry in entries]


def test_penalties_go_on_after_a_thinking_budget(start):
    url = start(Script(thinking=["one", " two"], plain=["So", " two"], margin=1))
    for penalty, whole in [(0, True), (2, False)]:
        fields = {"temperature": 0, "thinking_budget": 2, "presence_penalty": penalty}
        message = chat(url, max_tokens=80, **fields).json["choices"][0]["message"]
        assert message["content"].startswith("So")
        assert message["content"].startswith("So two") == whole


def test_logit_bias_bans_a_token(greeter):
    [token] = ask(greeter, "/tokenize", {"content": " there"}).json["tokens"]
    assert said(complete(greeter, logit_bias={str(token): -100}))[1] == "Hello"


def test_a_tool_loop(shell_user):
    reply = complete(shell_user, tools=[SHELL])
    assert said(reply) == ("Plan.", "Looking.", "tool_calls")
    [call] = reply.choices[0].message.tool_calls
    assert json.loads(call.function.arguments) == SHELL_ARGUMENTS

    result = {"role": "tool", "tool_call_id": call.id, "content": "a.txt"}
    history = [*HELLO, reply.choices[0].message.model_dump(), result]
    prompt = ask(shell_user, "/apply-template", {"messages": history}).json["prompt"]
    assert "<parameter=limit>\n5\n</parameter>" in prompt
    assert "<tool_response>\na.txt" in prompt
    assert said(complete(shell_user, history, tools=[SHELL], reasoning_effort="none"))[1] == "Done."


def test_a_call_that_was_not_offered_stays_text(shell_user):
    reply = complete(shell_user, tools=[OTHER])
    assert "<function=shell>" in said(reply)[1]
    assert (said(reply)[2], reply.strata_rejected_tool_calls) == ("stop", ["shell"])
    assert said(complete(shell_user, tools=[SHELL], tool_choice="none"))[1].strip() == "Looking."


def test_a_call_that_is_cut_off_is_not_completed(shell_user):
    reply = complete(shell_user, tools=[SHELL], max_tokens=7)
    assert said(reply)[2] == "length"
    assert reply.choices[0].message.tool_calls[0].function.arguments[:11] == '{"cmd":"pwd'
    assert chat(shell_user, messages=[*HELLO, reply.choices[0].message.model_dump()]).status == 200


def test_parallel_calls(start):
    second = "\n<tool_call>\n<function=other>\n</function>\n</tool_call>"
    url = start(Script(thinking=["No end.\n", *call_pieces("shell", cmd="ls"), second]))
    for parallel, names in [(True, ["shell", "other"]), (False, ["shell"])]:
        reply = complete(url, tools=[SHELL, OTHER], parallel_tool_calls=parallel)
        assert said(reply) == ("No end.", None, "tool_calls")
        assert [call.function.name for call in reply.choices[0].message.tool_calls] == names


def test_shuffled_tools_give_the_same_prompt(greeter):
    first, second = (
        ask(greeter, "/apply-template", {"messages": HELLO, "tools": tools}).json["prompt"]
        for tools in ([SHELL, OTHER], [OTHER, SHELL])
    )
    assert first == second
    assert first.index("shell") < first.index("other")


def test_an_answer_can_be_continued(greeter):
    messages = [*HELLO, {"role": "assistant", "content": "Hello"}]
    reply = complete(greeter, messages, extra_body={"continue_final_message": True})
    assert said(reply) == (None, " there!", "stop")


def test_progress_is_reported(greeter):
    events = chat(greeter, stream=True, return_progress=True, cache_prompt=False).events
    last = [event["prompt_progress"] for event in events if "prompt_progress" in event][-1]
    assert (last["cache"], last["total"]) == (0, events[-1]["usage"]["prompt_tokens"])


@pytest.mark.parametrize("stream", [False, True])
def test_overflow_is_the_error_that_agents_know(greeter, stream):
    with pytest.raises(
        openai.BadRequestError, match=r"prompt is too long: 50\d\d tokens > 4096"
    ) as e:
        client(greeter).chat.completions.create(
            model="any", messages=[{"role": "user", "content": "x" * 5000}], stream=stream
        )
    assert e.value.code == "context_length_exceeded"


def test_a_vast_prompt_is_measured_by_its_start(greeter, start):
    message = ask(greeter, "/v1/completions", {"prompt": "x" * 2_000_000 + " there" * 500_000})
    assert "too long: 5000000 tokens" in message.json["error"]["message"]
    word = " " + "y" * 40
    fits = {"prompt": word * 2000, "max_tokens": 1}
    assert (
        ask(start(Script(plain=[word])), "/v1/completions", fits).json["usage"]["prompt_tokens"]
        == 2000
    )


def test_a_failure_in_the_engine_ends_only_its_request(start):
    url = start(Script(thinking=["a", "b"], plain="Fine.", poison="b"))
    assert chat(url).status == 500
    with pytest.raises(openai.APIError):
        list(client(url).chat.completions.create(model="any", messages=HELLO, stream=True))
    assert said(complete(url, reasoning_effort="none"))[1] == "Fine."


def test_completions_take_text_or_ids(greeter):
    tokens = ask(greeter, "/tokenize", {"content": "<think>\n"}).json["tokens"]
    assert len(tokens) == 2
    assert ask(greeter, "/detokenize", {"tokens": tokens}).json["content"] == "<think>\n"
    create = partial(client(greeter).completions.create, model="any")
    for prompt in ("<think>\n", ["<think>\n"], tokens, [tokens]):
        assert create(prompt=prompt).choices[0].text == GREETER.thinking
    chunks = create(prompt=tokens, stream=True, stop="!")
    assert "".join(chunk.choices[0].text for chunk in chunks) == GREETER.thinking[:-1]
    endless = create(prompt=tokens, max_tokens=30, extra_body={"ignore_eos": True})
    assert endless.usage.completion_tokens == 30


def test_the_context_is_used_to_its_last_token(greeter):
    reply = ask(greeter, "/v1/completions", {"prompt": [97] * 4095 + [10]}).json
    assert (reply["choices"][0]["text"], reply["choices"][0]["finish_reason"]) == ("Let", "length")


IMAGE = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}


@pytest.mark.parametrize(
    ("fields", "culprit"),
    [
        ({"messages": []}, "messages"),
        ({"messages": "Hi"}, "messages"),
        ({"messages": [{"role": "robot"}]}, "messages[0].role"),
        ({"messages": [{"role": "user", "content": 5}]}, "messages[0].content"),
        ({"messages": [IMAGE]}, "messages[0].content[0].image_url.url"),
        ({"temperature": -1}, "temperature"),
        ({"top_p": "high"}, "top_p"),
        ({"top_k": 1.5}, "top_k"),
        ({"max_tokens": -2}, "max_tokens"),
        ({"seed": 1e30}, "seed"),
        ({"stop": [1]}, "stop[0]"),
        ({"stream": "yes"}, "stream"),
        ({"logit_bias": {"99999": 1}}, "logit_bias"),
        ({"reasoning_effort": "huge"}, "reasoning_effort"),
        ({"tools": [{"type": "function"}]}, "tools[0].function.name"),
        ({"tools": [{"function": {"name": "f", "strict": 1}}]}, "tools[0].function.strict"),
        ({"tools": [SHELL], "tool_choice": "always"}, "tool_choice"),
        ({"response_format": {"type": "json_schema"}}, "response_format.schema"),
        ({"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
        ({"n": 2}, "n"),
        ({"mirostat": 2}, "mirostat"),
    ],
)
def test_a_bad_field_is_named(greeter, fields, culprit):
    answer = chat(greeter, **fields)
    assert (answer.status, answer.json["error"]["param"]) == (400, culprit)
    assert answer.json["error"]["message"].startswith(culprit)


def test_fields_that_ask_for_nothing_are_accepted(greeter):
    neutral = {"n": 1, "typical_p": 1.0, "response_format": {"type": "text"}, "top_k": 20.0}
    assert chat(greeter, **neutral, stop=None, user="me", unheard_of=[1]).status == 200
