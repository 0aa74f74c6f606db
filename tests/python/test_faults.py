"""Whatever happens to the server or its cache folder, it never resumes from a wrong state.

The model has random weights, so its log probabilities show any change in what it has read.
"""

import http.client
import random
import shutil
import signal
import subprocess
import threading
from contextlib import contextmanager
from functools import partial

import pytest
from conftest import running_server, started_server
from talking import chat

SMALL = ["--device", "cpu", "--threads", 1, "--max-context", 4096, "--parallel", 1]
UNCACHED = [*SMALL, "--conversation-cache-mib", 0]


def answer(url, messages, **fields):
    reply = chat(url, messages=messages, temperature=0, max_tokens=4, logprobs=True, **fields)
    assert reply.status == 200, reply.text
    return reply.json


class Conversation:
    """Grows by a message a turn, and keeps the replies for a server without a cache to check."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.messages = []
        self.turns = []

    def turn(self, url):
        words = self.random.randbytes(self.random.randint(5, 40)).hex()
        messages = [*self.messages, {"role": "user", "content": words}]
        reply = answer(url, messages, reasoning_effort="none")
        self.messages = messages
        self.turns.append((messages, reply))
        return reply["timings"]["cache_n"]

    def check(self, url):
        for messages, reply in self.turns:
            assert answer(url, messages, reasoning_effort="none")["choices"] == reply["choices"]


@pytest.fixture(scope="module")
def model(tiny_model):
    return tiny_model("qwen35")


@pytest.fixture(scope="module")
def judge(serve, model):
    return serve(model, *UNCACHED)


@pytest.fixture
def server(lode, model, tmp_path):
    """A server whose cache is in the test's folder, and which is stopped in good order."""

    @contextmanager
    def start(file=model):
        with started_server(lode, [file, *SMALL, "--cache-dir", tmp_path]) as (process, url):
            yield process, url
            process.send_signal(signal.SIGTERM)
            assert process.wait(timeout=60) in (0, -signal.SIGKILL)

    return start


def test_kills_at_random_moments(server, judge, pytestconfig):
    moments = random.Random(1)
    conversations = [Conversation(0)]
    lost = []
    first = 0  # of the last server's turns
    for _ in range(8 * pytestconfig.getoption("endure")):
        talk = conversations[-1]
        with server() as (process, url):
            # What an earlier kill has cost stays lost until a turn is saved again.
            replies, first = [reply for _, reply in talk.turns[first:]], len(talk.turns)
            cached = talk.turn(url)
            if replies:
                assert cached >= replies[-1]["timings"]["cache_n"]
                lost.append(sum(cached < reply["usage"]["prompt_tokens"] - 16 for reply in replies))
            threading.Timer(moments.uniform(0, 0.1), process.kill).start()
            try:
                while len(talk.turns) < 30:
                    talk.turn(url)
            except (OSError, http.client.HTTPException):
                pass
            assert process.wait() == -signal.SIGKILL
        if len(talk.turns) > 12:
            conversations.append(Conversation(len(conversations)))
    for talk in conversations:
        talk.check(judge)
    print("Finished turns lost by a kill:", {count: lost.count(count) for count in set(lost)})
    assert max(lost) <= 1  # which was on its way to the disk


def test_damaged_files(server, judge, tmp_path, pytestconfig):
    chance = random.Random(1)
    harms = [
        lambda data: b"",
        lambda data: data[: chance.randrange(len(data) + 1)],
        lambda data: bytes(len(data)),
        lambda data: data + b"\n",
        lambda data: data[: len(data) // 2] + b"\xaa" + data[len(data) // 2 + 1 :],
        lambda data: chance.choice(files).read_bytes(),
    ]
    for seed in range(pytestconfig.getoption("endure")):
        talk = Conversation(seed)
        for harm in harms:
            with server() as (_, url):
                talk.turn(url)
            files = sorted(path for path in tmp_path.rglob("*") if path.is_file())
            for file in chance.sample(files, len(files) // 2):
                file.write_bytes(harm(file.read_bytes()))
        with server() as (_, url):
            talk.turn(url)
        with server() as (_, url):
            assert talk.turn(url) > 0
        talk.check(judge)


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "--types", "tmpfs", "--options", "size=64m", "tmpfs", tmp_path]
    if subprocess.run(mount, capture_output=True, check=False).returncode != 0:
        pytest.skip("needs the right to mount")
    yield tmp_path
    subprocess.run(["umount", tmp_path], check=True)


def test_a_full_disk(small_disk, server, judge):
    talk = Conversation(1)
    ballast = small_disk / "ballast"
    with server() as (_, url):
        talk.turn(url)
    with server() as (_, url):
        ballast.write_bytes(bytes(shutil.disk_usage(small_disk).free - 100_000))
        assert talk.turn(url) > 0
        assert talk.turn(url) > 0
    with server() as (_, url):
        talk.turn(url)
        ballast.unlink()
        talk.turn(url)
    with server() as (_, url):
        assert talk.turn(url) > 0
    talk.check(judge)


def test_two_servers_on_one_folder(server, judge):
    talks = [Conversation(seed) for seed in range(2)]
    for _ in range(2):
        with server() as (_, first), server() as (_, second):
            for url in (first, second, second, first):
                cached = [talk.turn(url) for talk in talks]
    assert all(cached)
    for talk in talks:
        talk.check(judge)


def test_a_model_replaced_under_its_name(lode, server, model, tmp_path_factory):
    file = tmp_path_factory.mktemp("replaced") / "model.gguf"
    data = bytearray(model.read_bytes())
    file.write_bytes(data)
    start = partial(server, file)
    talk = Conversation(1)
    with start() as (_, url):
        talk.turn(url)

    for at in range(len(data) // 2, len(data), 64):
        data[at] ^= 1  # the lowest bit of a weight
    file.write_bytes(data)
    talk.turns.clear()
    with start() as (_, url):
        assert talk.turn(url) == 0
    with running_server(lode, [file, *UNCACHED]) as url:
        talk.check(url)
