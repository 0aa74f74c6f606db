"""Two servers behind the HAProxy configuration that the docs give."""

import shutil
import subprocess
from contextlib import ExitStack

import pytest
from conftest import ROOT, free_port, started_server, wait_until_healthy
from talking import GREETER, HELLO, ask, write_parrot

pytestmark = pytest.mark.skipif(not shutil.which("haproxy"), reason="needs haproxy")

KEY = {"Authorization": "Bearer secret"}
HEADERS = ["X-Claude-Code-Session-Id", "session-id", "x-session-id"]


@pytest.fixture
def cluster(lode, tmp_path, tmp_path_factory):
    options = [write_parrot(tmp_path_factory, GREETER), "--api-key", "secret", "--threads", 1]
    options += ["--disk-cache-mib", 0, "--max-context", 4096]
    with ExitStack() as stack:
        servers = [stack.enter_context(started_server(lode, options)) for _ in range(2)]
        front = f"127.0.0.1:{free_port()}"
        config = (ROOT / "docs/haproxy.cfg").read_text().replace("127.0.0.1:8080", front)
        for host, (_, url) in zip((11, 12), servers, strict=True):
            config = config.replace(f"192.168.1.{host}:8080", url.removeprefix("http://"))
        assert "192.168" not in config
        (tmp_path / "haproxy.cfg").write_text(config)
        proxy = stack.enter_context(subprocess.Popen(["haproxy", "-f", tmp_path / "haproxy.cfg"]))
        stack.callback(proxy.kill)
        wait_until_healthy(proxy, f"http://{front}")
        yield f"http://{front}", servers


class Client:
    def __init__(self, url, number):
        self.url = url
        self.headers = KEY | {HEADERS[number % len(HEADERS)]: f"conversation-{number}"}
        self.messages = [{"role": "system", "content": f"{number} is your number."}]
        self.read = None

    def resumes(self):
        """Takes a turn, and says whether the server had all that came before it."""
        self.messages += HELLO
        answer = ask(self.url, "/v1/chat/completions", {"messages": self.messages}, self.headers)
        assert answer.status == 200
        self.messages.append(answer.json["choices"][0]["message"])
        assert self.messages[-1]["content"] == "Hello there!"
        before, self.read = self.read, answer.json["usage"]["total_tokens"]
        return answer.json["timings"]["cache_n"] == before


def test_conversations_keep_their_server_and_outlive_it(cluster):
    url, servers = cluster
    clients = [Client(url, number) for number in range(18)]
    assert not any(client.resumes() for client in clients)
    assert all(client.resumes() for client in clients)

    process, _ = servers[0]
    process.kill()
    process.wait()
    stayed = [client.resumes() for client in clients]
    assert any(stayed) and not all(stayed)
    assert all(client.resumes() for client in clients)
