"""What a request costs the server: little past a limit, and in step with its size below one.

Costs are the server's own processor time and peak memory, so other programs hardly count.
"""

import dataclasses
import json
import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from conftest import started_server
from talking import GREETER, HELLO, ask, caller, chat, write_parrot

MIB = 1 << 20
CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
STRING = {"type": "string"}


class Meter:
    def __init__(self, process, url):
        self.folder, self.url = Path(f"/proc/{process.pid}"), url
        self.mib_at_rest = self.mib("VmRSS")

    def seconds(self):
        fields = (self.folder / "stat").read_text().rsplit(")", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def mib(self, name):
        return int((self.folder / "status").read_text().split(f"{name}:")[1].split()[0]) / 1024

    def cost(self, path, body):
        """The answer, the seconds, and the MiB by which the server grew at most."""
        (self.folder / "clear_refs").write_text("5")
        seconds, mib = self.seconds(), self.mib("VmRSS")
        answer = ask(self.url, path, body)
        cost = self.seconds() - seconds, self.mib("VmHWM") - mib
        print(f"{len(json.dumps(body))} bytes: {cost[0]:.2f} s, {cost[1]:.0f} MiB")
        return answer, *cost


@contextmanager
def metered(lode, folders, script, template=None):
    if template:
        script = dataclasses.replace(script, template=folders.mktemp("template") / "chat.jinja")
        script.template.write_text(template)
    options = [write_parrot(folders, script), "--threads", 1, "--max-context", 4096]
    with started_server(lode, options, stderr=subprocess.DEVNULL) as (process, url):
        yield Meter(process, url)


@pytest.fixture(scope="module")
def meter(lode, tmp_path_factory):
    with metered(lode, tmp_path_factory, GREETER) as server:
        yield server


@pytest.fixture(scope="module")
def roomy(lode, tmp_path_factory):
    """Its template leaves the tools out, so that a request may have any number."""
    with metered(lode, tmp_path_factory, caller("t0", p0="1"), "Hi<think>\n\n") as server:
        yield server


def hello(**fields):
    return {"messages": HELLO} | fields


def tool(number, parameters=None, **fields):
    parameters = parameters or {"type": "object", "properties": {"a": STRING}}
    function = {"name": f"t{number}", "parameters": parameters} | fields
    return {"type": "function", "function": function}


def held_to(schema):
    return hello(response_format={"type": "json_schema", "json_schema": {"schema": schema}})


def record(count, value=STRING):
    return {"type": "object", "properties": {f"p{i}": value for i in range(count)}}


def nested(depth):
    return {"type": "array", "items": nested(depth - 1)} if depth else STRING


def tangle(width):
    """No value fits, which takes `width` squared steps to find."""
    return {"allOf": [{"enum": [*range(width)]}, {"enum": [*range(width, 2 * width)]}]}


def references(count):
    """Each parameter refers to one long list."""
    return record(count, {"$ref": "#/$defs/a"}) | {"$defs": {"a": {"enum": [0] * 1_000_000}}}


PAST_A_LIMIT = {
    "prompt": lambda: (CHAT, {"messages": [{"role": "user", "content": "ab " * 10 * MIB}]}),
    "one word": lambda: ("/v1/completions", {"prompt": "a" * 30 * MIB}),
    "ids": lambda: ("/v1/completions", {"prompt": [1] * 1_900_000}),
    "messages": lambda: (CHAT, {"messages": HELLO * 100_000}),
    "tokenize": lambda: ("/tokenize", {"content": "a " * 15 * MIB, "with_pieces": True}),
    "count": lambda: (f"{MESSAGES}/count_tokens", hello(system="a " * 10 * MIB)),
    "stop strings": lambda: (CHAT, hello(stop=["a"] * 1_000_000)),
    "stop string": lambda: (CHAT, hello(stop="a" * 30 * MIB)),
    "stop ids": lambda: (CHAT, hello(stop_token_ids=[1] * 1_000_000)),
    "tools": lambda: (CHAT, hello(tools=[tool(i) for i in range(50_000)])),
    "namespace": lambda: (
        RESPONSES,
        {
            "input": "Hi",
            "tools": [
                {
                    "type": "namespace",
                    "name": "n" * 10 * MIB,
                    "tools": [{"type": "namespace", "name": "m"}] * 100_000,
                }
            ],
        },
    ),
    "a tool that is loaded again and again": lambda: (
        MESSAGES,
        {
            "tools": [{"name": "t", "description": "a" * MIB, "defer_loading": True}],
            "messages": [
                {"role": "user", "content": [{"type": "tool_reference", "tool_name": "t"}] * 50_000}
            ],
        },
    ),
    "subschemas": lambda: (CHAT, held_to(record(400, record(400)))),
    "schema depth": lambda: (CHAT, held_to(nested(50))),
    "schema steps": lambda: (CHAT, held_to(tangle(400_000))),
    "pattern": lambda: (CHAT, held_to(STRING | {"pattern": "a" * MIB})),
    "grammar nodes": lambda: (CHAT, held_to({"const": "a" * 20 * MIB})),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused_cheaply(meter, name):
    answer, seconds, _ = meter.cost(*PAST_A_LIMIT[name]())
    assert answer.status == 400, answer.text
    assert len(answer.text) < 1000
    assert seconds < 5
    assert meter.mib("VmHWM") < meter.mib_at_rest + 640


def test_strict_tools_share_their_limit(roomy):
    parameters = {"type": "object", "properties": {"a": tangle(700)}}
    tools = [tool(i, parameters, strict=True) for i in range(1000)]
    answer, seconds, _ = roomy.cost(CHAT, hello(tools=tools))
    assert "1000000 steps" in answer.json["error"]["message"]
    assert seconds < 5


def turns(count):
    call = {
        "id": "1",
        "function": {"name": "t0", "arguments": json.dumps({"a": "Some text. " * 9})},
    }
    turn = [
        {"role": "assistant", "reasoning_content": "Let me see. " * 9, "tool_calls": [call]},
        {"role": "tool", "content": "A line of output.\n" * 9},
    ]
    return HELLO + turn * count


def choosing_all(count):
    tools = [tool(i, strict=True) for i in range(count)]
    allowed = {"mode": "auto", "tools": [{"type": "function", "name": f"t{count - 1}"}] * count}
    return hello(tools=tools, tool_choice={"type": "allowed_tools", "allowed_tools": allowed})


# The meter, and a request of a usual size times n.
GROWING = {
    "messages": ("meter", lambda n: ("/apply-template", {"messages": turns(200 * n)})),
    "tools": (
        "meter",
        lambda n: ("/apply-template", hello(tools=[tool(i, record(8)) for i in range(200 * n)])),
    ),
    "strict tools": ("roomy", lambda n: (CHAT, choosing_all(100 * n))),
    "schema": ("meter", lambda n: (CHAT, held_to(record(400 * n)))),
    "enum": ("meter", lambda n: (CHAT, held_to({"enum": [f"v{i}" for i in range(2000 * n)]}))),
    "stop strings": (
        "meter",
        lambda n: (CHAT, hello(stop=[f"Hello {i}{'a' * 100 * n}" for i in range(6 * n)])),
    ),
}


@pytest.mark.parametrize("name", GROWING)
def test_ten_times_the_size_costs_about_ten_times_as_much(request, name):
    fixture, make = GROWING[name]
    costs = []
    for times in (1, 10):
        path, body = make(times)
        answer, *cost = request.getfixturevalue(fixture).cost(path, body | {"max_tokens": 12})
        assert answer.status == 200, answer.text
        costs.append(cost)
    (seconds, mib), (more_seconds, more_mib) = costs
    assert more_seconds < 25 * max(seconds, 0.02)
    assert more_mib < 25 * max(mib, 4)


def test_ten_times_the_saved_conversations_cost_a_start_and_a_request_little(
    lode, tmp_path_factory
):
    options = [write_parrot(tmp_path_factory, GREETER), "--threads", 1, "--max-context", 4096]
    options += ["--cache-dir", tmp_path_factory.mktemp("cache"), "--conversation-cache-mib", 16]
    first = {"messages": [{"role": "user", "content": "0"}], "max_tokens": 1}
    costs = []
    for more in (range(20), range(20, 200), ()):
        with started_server(lode, options, stderr=subprocess.DEVNULL) as (process, url):
            meter = Meter(process, url)
            cached = ask(url, CHAT, first).json["timings"]["cache_n"]
            costs.append((cached, meter.seconds(), meter.mib("VmHWM")))
            for number in more:
                chat(url, messages=[{"role": "user", "content": str(number)}], max_tokens=1)
            process.terminate()
            process.wait(timeout=60)
    print(costs)
    _, (cached, seconds, mib), (still_cached, more_seconds, more_mib) = costs
    assert still_cached == cached > 0
    assert more_seconds < 10 * max(seconds, 0.05)
    assert more_mib < mib + 32


def test_a_call_of_a_tool_whose_references_multiply_arrives(roomy):
    answer, seconds, _ = roomy.cost(CHAT, hello(tools=[tool(0, references(4000))]))
    [call] = answer.json["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"p0": 1}
    assert seconds < 5


def test_bodies_are_bounded_together(meter):
    address = urlsplit(meter.url)
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
    statuses = []
    with ExitStack() as stack:
        for _ in range(17):
            client = socket.create_connection((address.hostname, address.port), timeout=30)
            stack.enter_context(client).sendall(
                f"{head}Content-Length: {32 * MIB}\r\n\r\n".encode()
            )
            statuses.append(int(client.recv(100).split()[1]))
        assert chat(meter.url).status == 200
    assert statuses == [100] * 16 + [503]
