"""The chat, the monitor and completion, as a person at a terminal uses them."""

import json
import shlex
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from conftest import free_port, read_into_ram
from talking import GREETER, SLOW, SLOWLY, as_if_offloading, ask, chat, write_parrot
from terminal import Terminal

CTRL_A, CTRL_C, CTRL_D, UP = "\x01", "\x03", "\x04", "\x1b[A"
SMALL = ["--device", "cpu", "--threads", 1]


@pytest.fixture(autouse=True)
def plain_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("LC_ALL", "C")


def prompt_tokens(terminal, *lines):
    """The length of a new chat's prompt, once these lines are typed."""
    terminal.answer("\n> ", "/clear\r")
    for line in lines:
        terminal.answer("\n> " if line is lines[0] else "\n. ", line + "\r")
    return int(terminal.expect(" prompt tokens").split("\x1b[K")[-1])


def test_a_message_can_be_edited_recalled_continued_and_pasted(lode, tmp_path_factory):
    model = write_parrot(tmp_path_factory, GREETER)
    with Terminal(lode, "run", model, *SMALL) as terminal:
        one = prompt_tokens(terminal, "1")
        assert prompt_tokens(terminal, "1é") == one + 2
        assert prompt_tokens(terminal, f"{UP}{UP}{CTRL_A}7") == one + 3
        assert prompt_tokens(terminal, "1\\", "2") == one + 2
        assert prompt_tokens(terminal, "1\\\r2\r3") == one + 5
        terminal.answer("\n> ", CTRL_D)
        assert terminal.status() == 0


def test_ctrl_c_stops_the_answer_and_not_the_chat(lode, tmp_path_factory):
    model = write_parrot(tmp_path_factory, SLOW)
    with Terminal(lode, "run", model, "--device", "cpu", *SLOWLY) as terminal:
        terminal.answer("\n> ", "half a thought")
        terminal.answer("thought", CTRL_C)
        for _ in range(2):
            terminal.answer("\n> ", "Go\r")
            terminal.answer("onward", CTRL_C)
            terminal.expect("interrupted")
        terminal.answer("\n> ", CTRL_D)
        assert terminal.status() == 0


def test_the_monitor_follows_the_server(cli, lode, start):
    url = start(GREETER)
    port = url.rsplit(":", 1)[1]
    with Terminal(lode, "monitor", "--port", port) as terminal:
        terminal.expect("over 0 requests")
        chat(url)
        terminal.expect("over 1 requests")
    once = cli("monitor", "--port", port)
    assert "Now       0.0 tokens/s" in once
    assert "\x1b" not in once
    assert "Experts" not in once
    assert "start `lode serve`" in cli.fails("monitor", "--port", free_port())


def test_the_monitor_shows_where_the_experts_are(cli, serve, tiny_model):
    url = serve(tiny_model(), *SMALL)
    read_into_ram(tiny_model())
    on_cpu = cli("monitor", "--port", url.rsplit(":", 1)[1])
    assert "Experts   0% in VRAM, 100% in RAM, 0% on disk" in on_cpu
    assert "Hit rate" not in on_cpu

    reply = as_if_offloading(ask(url, "/monitor").json, [[0, 1, 1, 1, 2]])

    class Card(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    with HTTPServer(("127.0.0.1", 0), Card) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        offloaded = cli("monitor", "--port", server.server_port)
        server.shutdown()
    assert "3.0 MiB of RAM for experts" in offloaded
    assert "Experts   20% in VRAM, 60% in RAM, 20% on disk\nHit rate  75%" in offloaded
    assert "6.0 MiB fetched and 4.0 MiB on the CPU in a round, 1.0 MiB from disk" in offloaded


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("lode ser", "serve "),
        ("lode serve --max-c", "serve --max-context "),
        ("lode run m --device re", "run m --device reference "),
        ("lode connect ze", "connect zed "),
        ("lode pull swift:q", "pull swift:q2_0 "),
        ("lode run my", "run my\\ model.gguf "),
        ("lode run --threads my", "run --threads my"),
    ],
)
def test_bash_completes(lode, tmp_path, typed, completed):
    (tmp_path / "my model.gguf").touch()
    (tmp_path / "rc").write_text(
        f"PS1='ready '; cd {shlex.quote(str(tmp_path))}; unset HISTFILE\n"
        f"source <({shlex.quote(str(lode))} completion bash)\n"
    )
    with Terminal("bash", "--rcfile", tmp_path / "rc") as terminal:
        terminal.answer("ready ", f"{typed}\t|")
        assert terminal.expect("|").replace("\a", "") == f"lode {completed}"
