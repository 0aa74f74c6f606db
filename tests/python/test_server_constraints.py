"""Schemas and forced calls through the real clients, from models that would say something else."""

import json
from typing import Literal

import anthropic
import openai
import parrot
import pydantic
import pytest
from talking import (
    HELLO,
    SHELL_ARGUMENTS,
    SHELL_SCHEMA,
    ask,
    chat,
    client,
)


class Pet(pydantic.BaseModel):
    kind: Literal["cat", "dog"]
    name: str = pydantic.Field(max_length=5)
    age: int = pydantic.Field(ge=3, le=30)


class Owner(pydantic.BaseModel):
    pets: list[Pet] = pydantic.Field(min_length=1, max_length=2)
    heir: "Owner | None"


def function(name, schema, **fields):
    return {"type": "function", "function": {"name": name, "parameters": schema, **fields}}


def named(name):
    return {"type": "function", "function": {"name": name}}


SHELL = function("shell", SHELL_SCHEMA)
ADOPT = openai.pydantic_function_tool(Pet, name="adopt")
BOUNDED = {"max_tokens": 1000, "seed": 1}


def parse(url, **fields):
    api = client(url).chat.completions
    return api.parse(model="any", messages=HELLO, **BOUNDED, **fields).choices[0]


def calls(url, **fields):
    message = chat(url, **BOUNDED, **fields).json["choices"][0]["message"]
    functions = [call["function"] for call in message.get("tool_calls", [])]
    return [(each["name"], json.loads(each["arguments"])) for each in functions]


def test_the_schema_holds_after_the_thinking(greeter):
    choice = parse(greeter, response_format=Pet)
    assert (choice.message.reasoning_content, choice.finish_reason) == ("Let me see.", "stop")
    assert isinstance(choice.message.parsed, Pet)


@pytest.mark.parametrize("fields", [{"reasoning_effort": "none"}, {"reasoning_budget_tokens": 2}])
def test_the_schema_holds_without_thinking_and_after_its_budget(greeter, fields):
    assert isinstance(parse(greeter, response_format=Pet, extra_body=fields).message.parsed, Pet)


def test_the_schema_holds_when_the_model_stops_while_thinking(start):
    url = start(parrot.Script(thinking="Let me see."))
    assert isinstance(parse(url, response_format=Pet).message.parsed, Pet)


def test_an_answer_that_fits_is_left_alone_with_its_tags(start):
    answer = ['{"a', '": "', "x</th", "ink>y", '"}']
    url = start(parrot.Script(thinking=["Hm.\n", "</think>", "\n\n", *answer]))
    reply = chat(url, response_format={"type": "json_object"}).json
    assert reply["choices"][0]["message"]["content"] == "".join(answer)


def test_random_weights_keep_to_a_recursive_schema(serve, tiny_model):
    url = serve(tiny_model(), "--threads", 1, "--max-context", 2048)
    schema = {"type": "json_schema", "json_schema": {"schema": Owner.model_json_schema()}}
    for seed in range(3):
        request = {"prompt": "Hi", "response_format": schema, "seed": seed}
        request["logit_bias"] = {ord("n"): 20, ord(" "): -100, ord("\n"): -100}
        Owner.model_validate_json(ask(url, "/v1/completions", request).json["choices"][0]["text"])


def test_responses_take_a_schema_and_force_a_call(greeter):
    api = client(greeter).responses
    with api.stream(model="any", input="Hi", text_format=Pet) as stream:
        assert isinstance(stream.get_final_response().output_parsed, Pet)
    choice = {"type": "function", "name": "adopt"}
    tools = [{"type": "function", **ADOPT["function"]}]
    response = api.create(model="any", input="Hi", tools=tools, tool_choice=choice)
    Pet.model_validate_json(response.output[-1].arguments)
    assert response.tool_choice.name == "adopt"


def test_messages_take_a_schema_and_force_a_call(greeter):
    api = anthropic.Anthropic(base_url=greeter, api_key="none", max_retries=0).messages
    fields = {"model": "any", "messages": HELLO, "max_tokens": 1000}
    schema = Pet.model_json_schema()
    answer = api.create(
        **fields, output_config={"format": {"type": "json_schema", "schema": schema}}
    )
    Pet.model_validate_json(answer.content[-1].text)
    tools = [{"name": "adopt", "input_schema": schema, "strict": True}]
    for choice in ({"type": "any"}, {"type": "tool", "name": "adopt"}):
        message = api.create(**fields, tools=tools, tool_choice=choice)
        assert message.stop_reason == "tool_use"
        Pet.model_validate(message.content[-1].input)


def test_a_required_call_replaces_the_answer(greeter):
    choice = parse(greeter, tools=[ADOPT], tool_choice="required")
    assert (choice.message.content, choice.finish_reason) == (None, "tool_calls")
    assert isinstance(choice.message.tool_calls[0].function.parsed_arguments, Pet)
    assert parse(greeter, tools=[ADOPT]).message.content == "Hello there!"


def test_a_call_that_fits_is_left_alone(shell_user):
    strict = function("shell", SHELL_SCHEMA, strict=True)
    for tools in ([strict], [SHELL, ADOPT]):
        assert calls(shell_user, tools=tools) == [("shell", SHELL_ARGUMENTS)]


@pytest.mark.parametrize(
    "choice",
    [
        named("adopt"),
        {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [named("adopt")]}},
    ],
)
def test_only_the_chosen_tool_is_called(shell_user, choice):
    [(name, arguments)] = calls(shell_user, tools=[SHELL, ADOPT], tool_choice=choice)
    assert name == "adopt"
    Pet.model_validate(arguments)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tools": [SHELL], "tool_choice": named("bash")}, "tool_choice.function.name: expected"),
        ({"tool_choice": "required"}, "no tool to call"),
        ({"tools": [function("f", {"if": {}}, strict=True)]}, 'strict tool f: "if" at #'),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {"not": {}}}}},
            'response_format.json_schema.schema: "not" at #',
        ),
        ({"response_format": {"type": "json_object"}, "ignore_eos": True}, "ignore_eos"),
        ({"response_format": {"type": "json_object", "schema": {"enum": []}}}, "satisfies"),
    ],
)
def test_what_cannot_be_enforced_is_refused_before_the_stream(greeter, fields, message):
    answer = chat(greeter, stream=True, **fields)
    assert answer.status == 400
    assert message in answer.json["error"]["message"]
