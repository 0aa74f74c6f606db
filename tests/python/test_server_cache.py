"""Conversations outlast the server's process, and its hold on the device."""

import signal
import subprocess
import time
from contextlib import contextmanager
from functools import partial

import pytest
from parrot import Script
from talking import GREETER, HELLO, ask, chat, write_parrot

SYSTEM = [{"role": "system", "content": "A secret. " * 40}]
AS_JSON = {"Content-Type": "application/json"}


@pytest.fixture
def server(lode, tmp_path_factory, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    model = write_parrot(tmp_path_factory, GREETER)

    @contextmanager
    def start(*options):
        command = [lode, "serve", model, "--port", "0", "--threads", "1", "--max-context", "4096"]
        with subprocess.Popen([*command, *options], stderr=subprocess.PIPE, text=True) as process:
            try:
                yield process, next(x for x in process.stderr if "listening on" in x).split()[-1]
            finally:
                process.kill()

    return start


def converse(url):
    """Returns the next request's messages, and how many of their tokens the server has read."""
    reply = chat(url, messages=SYSTEM + HELLO).json
    messages = [*SYSTEM, *HELLO, reply["choices"][0]["message"], *HELLO]
    return messages, reply["usage"]["total_tokens"]


def cached(url, messages):
    return chat(url, messages=messages).json["timings"]["cache_n"]


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_conversation_survives_a_restart(server, tmp_path):
    options = "--cache-dir", tmp_path / "moved"
    with server(*options) as (process, url):
        messages, read = converse(url)
        process.send_signal(signal.SIGTERM)
        assert process.wait(timeout=30) == 0
    with server(*options) as (_, url):
        assert cached(url, messages) == read
    assert [path.name for path in tmp_path.iterdir()] == ["moved"]


def test_a_conversation_survives_a_kill(server, tmp_path):
    with server() as (_, url):
        messages, read = converse(url)
        eventually(lambda: len(list(tmp_path.rglob("*.checkpoint"))) >= 3)
    with server() as (_, url):
        assert cached(url, messages) == read


def test_a_miss_is_located_but_not_quoted(server, tmp_path):
    with server("--disk-cache-mib", "0") as (process, url):
        converse(url)
        changed = [*SYSTEM, {"role": "user", "content": "Yo"}]
        timings = chat(url, messages=changed).json["timings"]
        process.send_signal(signal.SIGTERM)
        log = process.stderr.read()
    assert 0 < timings["cache_n"] < timings["cache_differs_at"] < timings["cache_n"] + 10
    assert f"at token {timings['cache_differs_at']} " in log
    assert "in message 2" in log
    assert "secret" not in log
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("hint", ["cache_prompt", "strata_checkpoint"])
def test_a_one_off_request_keeps_nothing(server, tmp_path, hint):
    with server() as (process, url):
        assert chat(url, reasoning_budget_tokens=1, **{hint: False}).status == 200
        process.send_signal(signal.SIGTERM)
        process.wait(timeout=30)
    assert not any(tmp_path.rglob("*.checkpoint"))


def test_a_turn_after_a_stop_string_of_one_token_reads_only_what_is_new(server):
    with server() as (_, url):
        first = chat(url, stop=[" there"]).json
        read = cached(url, [*HELLO, first["choices"][0]["message"], *HELLO])
    assert read == first["usage"]["total_tokens"] - 1


def test_a_prompt_that_goes_on_after_a_stop_string_reads_only_what_is_new(server):
    with server() as (_, url):
        complete = partial(ask, url, "/v1/completions")
        first = complete({"prompt": "Hi\n", "stop": " me see"}).json
        second = complete({"prompt": f"Hi\n{first['choices'][0]['text']} me see it"}).json
    assert second["timings"]["cache_n"] == first["usage"]["total_tokens"] - 1


@pytest.mark.parametrize("drafting", ["1", "4"])
def test_a_turn_after_a_longer_stop_string_reads_only_what_is_new(server, drafting):
    with server("--spec", drafting) as (_, url):
        first = chat(url, stop=[" there!"]).json
        message = first["choices"][0]["message"]
        read = cached(url, [*HELLO, message, *HELLO])
    assert message["content"] == "Hello"
    assert read == first["usage"]["total_tokens"] - 2


def test_a_stop_string_may_begin_with_a_character_of_several_tokens(start):
    url = start(Script(plain=["Hello", b"\xf0\x9f", b"\x99\x82", " there"]), "--disk-cache-mib", 0)
    first = chat(url, reasoning_effort="none", stop=["\N{SLIGHTLY SMILING FACE} there"]).json
    assert first["choices"][0]["message"]["content"] == "Hello"
    prompt = ask(url, "/apply-template", {"messages": HELLO, "reasoning_effort": "none"}).json
    second = ask(url, "/v1/completions", {"prompt": prompt["prompt"] + "Hello!"}).json
    assert second["timings"]["cache_n"] == first["usage"]["prompt_tokens"] + 1


def test_unloading_loses_no_conversation(server):
    with server("--disk-cache-mib", "0") as (_, url):
        messages, read = converse(url)
        assert ask(url, "/unload", {}).status == 415
        assert ask(url, "/unload", {}, AS_JSON).json["loaded"] is False
        assert ask(url, "/v1/models").json["data"][0]["status"]["value"] == "unloaded"
        assert ask(url, "/load", b"", AS_JSON).json["loaded"] is True
        assert cached(url, messages) == read


def test_an_idle_server_unloads_until_it_is_asked(server):
    with server("--idle-unload", "1") as (_, url):
        messages, read = converse(url)
        eventually(lambda: not ask(url, "/health").json["loaded"])
        assert cached(url, messages) == read


def test_a_lazy_server_loads_when_it_is_asked(server):
    with server("--lazy") as (_, url):
        assert not ask(url, "/health").json["loaded"]
        assert chat(url).status == 200
        assert ask(url, "/health").json["loaded"]


def test_reserving_memory_unloads_if_need_be_and_loses_no_conversation(server):
    with server("--disk-cache-mib", "0") as (_, url):
        messages, read = converse(url)
        assert ask(url, "/v1/vram", {"reserve_mib": 1}).status == 415
        assert ask(url, "/v1/vram", {}, AS_JSON).json["error"]["param"] == "reserve_mib"
        for mib, loaded in [(1, True), (1 << 30, False)]:
            reply = ask(url, "/v1/vram", {"reserve_mib": mib}, AS_JSON).json
            assert (reply["loaded"], reply["free_mib"] >= mib) == (loaded, loaded)
        assert cached(url, messages) == read


def slot(url, action, filename="chat.bin", number=0):
    return ask(url, f"/slots/{number}?action={action}", {"filename": filename}, AS_JSON)


def test_a_saved_slot_is_restored_after_a_restart(server, tmp_path):
    options = "--disk-cache-mib", "0", "--slot-save-path", tmp_path / "slots"
    with server(*options) as (_, url):
        chat(url)
        messages, read = converse(url)
        saved = slot(url, "save").json
    [file] = (tmp_path / "slots").iterdir()
    assert (saved["n_saved"], saved["n_written"]) == (read, file.stat().st_size)
    with server(*options, "--lazy") as (_, url):
        assert slot(url, "restore").json["n_restored"] == read
        assert cached(url, messages) == read


def test_each_slot_is_the_last_conversation_that_named_it(server, tmp_path):
    options = "--disk-cache-mib", "0", "--slot-save-path", tmp_path
    with server(*options) as (_, url):
        named = chat(url, id_slot=3).json
        _, read = converse(url)
        assert slot(url, "save", "other.bin").json["n_saved"] == read
        saved = slot(url, "save", number=3).json
    assert (saved["id_slot"], saved["n_saved"]) == (3, named["usage"]["total_tokens"])
    with server(*options) as (_, url):
        assert slot(url, "restore", number=1).status == 200
        assert slot(url, "restore", "other.bin").json["n_restored"] == read
        assert slot(url, "save", "again.bin", number=1).json["n_saved"] == saved["n_saved"]
        assert cached(url, [*HELLO, named["choices"][0]["message"], *HELLO]) == saved["n_saved"]


def test_a_slot_that_cannot_be_saved_or_restored_says_why(server, tmp_path):
    with server() as (_, url):
        assert slot(url, "save").status == 501
    (tmp_path / "notes.txt").write_text("Mine")
    with server("--slot-save-path", tmp_path) as (_, url):
        converse(url)
        for answer, cause in [
            *((slot(url, "save", name), "filename: ") for name in ("", "../a", "/a", ".a", "a\0")),
            (slot(url, "save", "notes.txt"), "not a conversation"),
            (slot(url, "restore", "absent"), "absent"),
            (slot(url, "erase"), "save or restore"),
            (slot(url, "save", number=1), '"id_slot": 1'),
            *((slot(url, "save", number=n), "/slots/255") for n in (-1, 256, "x", 1 << 40)),
        ]:
            assert answer.status == 400
            assert cause in answer.json["error"]["message"]
        assert chat(url).status == 200
    assert (tmp_path / "notes.txt").read_text() == "Mine"
