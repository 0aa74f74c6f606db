"""The server as a process on a port: access, limits, disconnects, signals and status."""

import copy
import json
import random
import re
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest
from talking import GREETER, HELLO, SHELL_SCHEMA, SLOW, SLOWLY, ask, chat, connect, write_parrot


@pytest.fixture(scope="module")
def greeter(start):
    return start(GREETER, "--allowed-host", "lode.test", "--cors-origin", "https://app.test")


@pytest.fixture(scope="module")
def slow(serve, tmp_path_factory):
    return serve(write_parrot(tmp_path_factory, SLOW), *SLOWLY, "--parallel", 1)


def begin(url, path="/v1/chat/completions", **fields):
    """Sends a request, and leaves its response unread."""
    connection = connect(url)
    connection.request("POST", path, json.dumps({"messages": HELLO, "input": "Hi"} | fields))
    return closing(connection)


def wait_for_requests(url, count):
    deadline = time.monotonic() + 10
    while len(ask(url, "/status").json["requests"]) != count:
        assert time.monotonic() < deadline, f"expected {count} requests in the server"
        time.sleep(0.01)


def exchange_bytes(url, request):
    with socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=10) as raw:
        raw.sendall(request)
        return raw.makefile("rb").read()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:8080"}, 200),
        ({"Host": "LODE.test"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "evil.example"}, 403),
        ({"Host": "localhost.evil.example"}, 403),
        ({"Host": "127.0.0.1.evil.example"}, 403),
        ({"Origin": "https://evil.example"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_web_pages_cannot_reach_a_server_without_a_key(greeter, headers, status):
    answer = ask(greeter, "/v1/chat/completions", {"messages": HELLO}, headers)
    assert answer.status == status
    assert "access-control-allow-origin" not in answer.headers


def test_an_invited_origin_gets_cors_headers(greeter):
    headers = {"Origin": "https://app.test", "Access-Control-Request-Headers": "x-api-key"}
    answer = ask(greeter, "/v1/messages", headers=headers, method="OPTIONS")
    assert answer.headers["access-control-allow-origin"] == "https://app.test"
    assert answer.headers["access-control-allow-headers"] == "x-api-key"


def test_keys(start):
    url = start(GREETER, "--api-key", "first,second")
    for headers, status in [
        ({}, 401),
        ({"Authorization": "Bearer firs"}, 401),
        ({"Authorization": "first"}, 401),
        ({"x-api-key": ""}, 401),
        ({"Authorization": "bearer first", "Host": "any.test"}, 200),
        ({"Authorization": "Bearer wrong", "x-api-key": "second"}, 200),
    ]:
        assert ask(url, "/v1/models", headers=headers).status == status, headers
    assert ask(url, "/health").status == 200


def test_a_wrong_address_fails_before_the_model_is_opened(lode, greeter):
    for options, mend in [
        (["--host", "0.0.0.0", "--port", "0"], "--api-key"),
        (["--api-key", "a,", "--port", "0"], "empty"),
        (["--port", str(urlsplit(greeter).port)], "--port"),
    ]:
        result = subprocess.run(
            [lode, "serve", "absent.gguf", *options], capture_output=True, text=True
        )
        assert result.returncode == 1
        assert mend in result.stderr


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 400),
        (b"[1]", 400),
        (b'{"messages": "\xff"}', 400),
        (b'{"temperature": 1e999}', 400),
        (b"[" * 1_000_000, 400),
        (json.dumps({"messages": HELLO} | dict.fromkeys(range(5000))).encode(), 400),
        (json.dumps({"messages": HELLO, "unused": [0] * 2_000_000}).encode(), 400),
        (b" " * (33 << 20), 413),
    ],
    ids=["empty", "list", "not utf-8", "overflow", "deep", "wide", "long", "large"],
)
def test_a_bad_body_is_refused(greeter, body, status):
    answer = ask(greeter, "/v1/chat/completions", body)
    assert (answer.status, answer.json["type"]) == (status, "error")


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def test_no_value_in_any_place_is_a_server_error(greeter):
    call = {"type": "function_call", "name": "f", "arguments": "{}", "input": {}}
    parts = [{"type": "text", "text": "a"}, call | {"type": "tool_use"}, {"type": "tool_result"}]
    tool = {"name": "f", "parameters": SHELL_SCHEMA, "input_schema": SHELL_SCHEMA}
    valid = {
        "messages": [{"role": "assistant", "content": parts, "tool_calls": [{"function": call}]}],
        "input": [*HELLO, call, {"type": "reasoning", "summary": ["a"]}],
        "prompt": None,
        "tools": [tool | {"type": "function", "function": tool}],
        "tool_choice": {"type": "auto"},
        "thinking": {"budget_tokens": 1},
        "logit_bias": [[1, 1]],
        "chat_template_kwargs": {"a": 1},
    } | dict.fromkeys(["max_tokens", "seed", "top_k", "top_p", "repeat_last_n", "temperature"], 1)
    odd = [None, True, -1, 0, 2**63, 1e-300, "", "\0", "custom", [], [None], [[]], {}, {"type": 1}]
    draw, statuses = random.Random(1), set()
    for _ in range(400):
        body = json.loads(json.dumps(valid))
        parent, key = draw.choice(list(places(body)))
        parent[key] = copy.deepcopy(draw.choice(odd))
        path = draw.choice(["chat/completions", "messages", "responses"])
        answer = ask(greeter, f"/v1/{path}", body)
        assert answer.status in (200, 400), (path, body, answer.text)
        statuses.add((path, answer.status))
    assert len(statuses) == 6


def test_routes(greeter):
    assert ask(greeter, "/v1/v1/messages/?beta=true", {"messages": HELLO}).status == 200
    assert ask(greeter, "/v1/nothing").status == 404
    assert ask(greeter, "/v1/messages").status == 405
    assert ask(greeter, "/health", method="HEAD").text == ""


def test_the_corners_of_http(greeter):
    assert exchange_bytes(greeter, b"nonsense\r\n\r\n").startswith(b"HTTP/1.1 400")
    long = b"GET /health HTTP/1.1\r\nx: " + b"x" * 70_000 + b"\r\n\r\n"
    assert exchange_bytes(greeter, long).startswith(b"HTTP/1.1 431")

    body = json.dumps({"messages": HELLO, "stream": True}).encode()
    rest = b"\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body)
    old = b"POST /v1/chat/completions HTTP/1.0" + rest
    assert exchange_bytes(greeter, old).endswith(b"}\n\ndata: [DONE]\n\n")
    expecting = b"POST /v1/chat/completions HTTP/1.1\r\nexpect: 100-continue" + rest
    statuses = re.findall(rb"HTTP/1.1 (\d+)", exchange_bytes(greeter, expecting + old))
    assert statuses == [b"100", b"200", b"200"]


def test_many_clients_at_once(start):
    url = start(GREETER, "--parallel", 3)
    with ThreadPoolExecutor(16) as pool:
        answers = pool.map(lambda _: chat(url).json["choices"][0]["message"]["content"], range(64))
        assert set(answers) == {"Hello there!"}


@pytest.mark.parametrize(
    "fields",
    [{}, {"stream": True}, {"messages": [{"role": "user", "content": "x" * 3000}]}],
    ids=["whole", "streamed", "in the prompt"],
)
def test_a_disconnect_ends_the_work(slow, fields):
    before = ask(slow, "/metrics").json["generated_tokens_total"]
    with begin(slow, **fields):
        wait_for_requests(slow, 1)
    wait_for_requests(slow, 0)
    assert ask(slow, "/metrics").json["generated_tokens_total"] - before < 500
    assert chat(slow, reasoning_effort="none").json["choices"][0]["message"]["content"] == "Done."


def test_a_waiting_stream_shows_signs_of_life(slow):
    signs = {
        "/v1/chat/completions": (b": ping\n", 1),
        "/v1/messages": (b"event: ping\n", 1),
        "/v1/responses": (b"event: response.in_progress\n", 2),
    }
    with ExitStack() as stack:
        stack.enter_context(begin(slow))
        wait_for_requests(slow, 1)
        streams = [stack.enter_context(begin(slow, path, stream=True)) for path in signs]
        for stream, (sign, count) in zip(streams, signs.values(), strict=True):
            lines = stream.getresponse()
            assert all(sign in lines for _ in range(count))
        assert ask(slow, "/metrics").json["requests_waiting"] == 3
        assert ask(slow, "/slots").json[0]["n_decoded"] > 0
    wait_for_requests(slow, 0)


def test_unloading_waits_for_a_request_only_if_told_to(slow):
    def unload(query):
        return ask(slow, f"/unload{query}", {}, {"Content-Type": "application/json"})

    with ThreadPoolExecutor(1) as pool:
        with begin(slow, stream=True) as connection:
            assert any(b"onward" in line for line in connection.getresponse())
            patient = pool.submit(unload, "?x=1&wait=20")
            statuses = [unload(query).status for query in ("", "?wait=0.1", "?wait=nan")]
            assert (statuses, patient.done()) == ([409, 409, 400], False)
        assert patient.result().json["loaded"] is False


def test_a_full_queue_is_a_429(slow):
    with ExitStack() as stack:
        for _ in range(256):
            stack.enter_context(begin(slow))
        wait_for_requests(slow, 256)
        answer = chat(slow)
        assert (answer.status, answer.headers["retry-after"]) == (429, "1")
    wait_for_requests(slow, 0)


def test_too_many_connections_are_a_503(start):
    url = start(GREETER)
    with ExitStack() as stack:
        for _ in range(512):
            stack.enter_context(closing(connect(url))).connect()
        assert ask(url, "/health").status == 503


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_server_cleanly(lode, tmp_path_factory, number):
    command = [lode, "serve", write_parrot(tmp_path_factory, SLOW), "--port", "0", *SLOWLY]
    with ExitStack() as stack:
        process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        stack.callback(process.kill)
        url = next(line for line in process.stderr if "listening on" in line).split()[-1]
        secret = [{"role": "user", "content": "a secret"}]
        streamed = stack.enter_context(begin(url, messages=secret, stream=True))
        whole = stack.enter_context(begin(url))
        stack.enter_context(closing(connect(url))).connect()
        wait_for_requests(url, 2)

        process.send_signal(number)
        assert whole.getresponse().status == 503
        assert b"the server is stopping" in streamed.getresponse().read()
        assert process.wait(timeout=10) == 0
        assert "secret" not in process.stderr.read()


def test_status_routes(greeter):
    [model] = ask(greeter, "/v1/models").json["data"]
    assert (model["id"], model["meta"]["n_ctx"]) == ("parrot", 4096)
    assert ask(greeter, "/v1/models/any/name").json == model
    assert ask(greeter, "/props").json["chat_template_caps"]["supports_tools"]

    before = ask(greeter, "/metrics").json["generated_tokens_total"]
    total = before + chat(greeter).json["usage"]["completion_tokens"]
    vllm = ask(greeter, "/metrics", headers={"Accept": "text/plain"}).text
    assert f"\nvllm:generation_tokens_total {total}\n" in vllm
    assert (
        f"\nllamacpp:tokens_predicted_total {total}\n" in ask(greeter, "/metrics/prometheus").text
    )
