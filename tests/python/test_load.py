"""Many clients at once, rude ones among them, get the answers that each would get alone."""

import json
import random
import socket
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from conftest import started_server
from talking import ask, connect

CLIENTS = 64
CONTEXT = 1024
SMALL = ["--device", "cpu", "--max-context", CONTEXT]
SYSTEMS = ["Be brief. " * 8, "Be kind. " * 12]


def question(number):
    """A path, a body, and what of the reply must not vary."""
    system = SYSTEMS[number % len(SYSTEMS)]
    user = [{"role": "user", "content": f"Question {number // 8}" * (1 + number % 3)}]
    greedy = {"temperature": 0, "max_tokens": 4 + number % 9}
    return [
        ("/v1/chat/completions", {"messages": [{"role": "system", "content": system}, *user]}),
        ("/v1/messages", {"system": system, "messages": user}),
        ("/v1/responses", {"instructions": system, "input": user}),
        ("/v1/completions", {"prompt": system + user[0]["content"], "logprobs": 1}),
    ][number // 2 % 4] + (greedy,)


def essence(value):
    """A reply without the ids, times and counts that differ from one request to the next."""
    if isinstance(value, list):
        return [essence(item) for item in value]
    if not isinstance(value, dict):
        return value
    varying = ("id", "created", "completed_at", "timings", "usage")
    return {key: essence(item) for key, item in value.items() if not key.startswith(varying)}


def hang_up(url, path, body, chance):
    with closing(connect(url)) as connection:
        connection.request("POST", path, json.dumps(body | {"max_tokens": 200}))
        time.sleep(chance.uniform(0, 0.05))
        if chance.random() < 0.5:
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\1" + bytes(7))


def read_slowly(url, path, body):
    with closing(connect(url)) as connection:
        connection.request("POST", path, json.dumps(body | {"stream": True}))
        response = connection.getresponse()
        assert response.status == 200
        text = b""
        while piece := response.read(256):
            text += piece
            time.sleep(0.005)
    assert b"api_error" not in text and b"response.failed" not in text


def visit(url, expected, seed):
    chance = random.Random(seed)
    number = chance.randrange(len(expected))
    path, prompt, greedy = question(number)
    body = prompt | greedy
    kinds = {"plain": 70, "hang up": 12, "slow": 8, "overflow": 6, "status": 3, "unload": 1}
    [kind] = chance.choices(list(kinds), list(kinds.values()))
    if kind == "plain":
        reply = ask(url, path, body)
        assert reply.status == 200, reply.text
        assert essence(reply.json) == expected[number]
    elif kind == "hang up":
        hang_up(url, path, body | {"stream": chance.random() < 0.5}, chance)
    elif kind == "slow":
        read_slowly(url, path, body)
    elif kind == "overflow":
        assert ask(url, "/v1/completions", {"prompt": [1] * (CONTEXT + 1)}).status == 400
    elif kind == "status":
        assert ask(url, chance.choice(["/monitor", "/slots", "/metrics"])).status == 200
    else:
        assert unload(url, 0.02) in (200, 409)
    return kind


def unload(url, wait):
    return ask(url, f"/unload?wait={wait}", {}, {"Content-Type": "application/json"}).status


def footprint(process, url):
    """The open descriptors and the MiB of private memory, once the server is at rest."""
    assert unload(url, 30) == 200
    time.sleep(0.2)
    folder = Path(f"/proc/{process.pid}")
    kib = (folder / "status").read_text().split("RssAnon:")[1].split()[0]
    return len(list((folder / "fd").iterdir())), int(kib) // 1024


def test_a_crowd_changes_no_answer_and_leaves_nothing(
    lode, serve, tiny_model, tmp_path, pytestconfig
):
    model = tiny_model("qwen35")
    alone = serve(model, *SMALL, "--conversation-cache-mib", 0, "--spec", 1)
    expected = [essence(ask(alone, path, a | b).json) for path, a, b in map(question, range(32))]
    assert len({json.dumps(reply) for reply in expected}) > 16

    wave = 100 * pytestconfig.getoption("endure")
    options = [model, *SMALL, "--parallel", 4, "--cache-dir", tmp_path]
    options += ["--conversation-cache-mib", 32, "--disk-cache-mib", 64]
    kinds = Counter()
    marks = []
    with (
        started_server(lode, options, stderr=subprocess.DEVNULL) as (process, url),
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        for first in range(0, 4 * wave, wave):
            kinds.update(
                pool.map(lambda seed: visit(url, expected, seed), range(first, first + wave))
            )
            marks.append(footprint(process, url))
    print(f"{dict(kinds)}; descriptors and MiB after each quarter: {marks}")
    assert marks[-1][0] <= marks[0][0]
    assert marks[-1][1] <= marks[1][1] + 16
