"""What the tests of the server share: parrots to talk to, and plain HTTP."""

import http.client
import json
from contextlib import closing
from dataclasses import dataclass
from itertools import zip_longest
from urllib.parse import urlsplit

import openai
import parrot

HELLO = [{"role": "user", "content": "Hi"}]
GREETER = parrot.Script(thinking="Let me see.\n</think>\n\nHello there!", plain="Hello there!")

# Thinks for minutes, and answers at once without thinking.
SLOW = parrot.Script(thinking=" on and onward", plain="Done.", loop=["thinking"], ffn=16384)
# With drafts of its repeats, or a short context, it would finish in the middle of a test.
SLOWLY = ["--spec", "1", "--max-context", "32k", "--threads", "1"]

COMMAND = 'pwd && ls < "x"\n'
SHELL_SCHEMA = {
    "type": "object",
    "properties": {"cmd": {"type": "string"}, "limit": {"type": "integer"}},
}
SHELL_ARGUMENTS = {"cmd": COMMAND, "limit": 5}


def call_pieces(name, **arguments):
    """A tool call as a parrot's script, cut inside its tags."""
    pieces = ["<tool_call>", f"\n<function={name}>\n<para"]
    for i, (key, value) in enumerate(arguments.items(), 1):
        follower = "</fun" if i == len(arguments) else "<para"
        pieces += [f"meter={key}>\n", f"{value}\n</parameter>\n{follower}"]
    return [*pieces, "ction>\n", "</tool_call>"]


def caller(name="shell", **arguments):
    """Thinks, says a word and calls a tool; or, without thinking, says that it is done."""
    call = call_pieces(name, **(arguments or SHELL_ARGUMENTS))
    return parrot.Script(thinking=["Plan.\n", "</think>", "\n\nLooking.\n\n", *call], plain="Done.")


def write_parrot(folders, script):
    path = folders.mktemp("parrot") / "parrot.gguf"
    parrot.write(path, script)
    return path


def serve_parrot(serve, folders, script, *options):
    return serve(write_parrot(folders, script), "--threads", 1, "--max-context", 4096, *options)


def client(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)


def connect(url):
    return http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def events(self):
        return [json.loads(line[6:]) for line in self.text.split("\n") if line[:7] == "data: {"]


def ask(url, path, body=None, headers=None, method=None):
    """A POST if there is a body, which is sent as JSON unless it is bytes."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body)
    with closing(connect(url)) as connection:
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read().decode())


def chat(url, **fields):
    return ask(url, "/v1/chat/completions", {"messages": HELLO} | fields)


def as_if_offloading(state, tiers, rounds=100):
    """A reply of /monitor, changed to that of a card with these tiers for each layer's experts."""
    size = 1 << 20
    counts = [sum(layer.count(tier) for layer in tiers) for tier in range(3)]
    totals = [{"experts": count, "bytes": count * size} for count in counts]
    pairs = [zip_longest(layer[::2], layer[1::2], fillvalue=0) for layer in tiers]
    each_round = {"rounds": 1, "hits": 30, "misses": 10}
    each_round |= {"link_bytes": 6 * size, "cpu_bytes": 4 * size, "disk_bytes": size}
    experts = dict(zip(("vram", "ram", "disk"), totals, strict=True)) | {
        "traffic": {key: rounds * value for key, value in each_round.items()},
        "per_layer": len(tiers[0]),
        "layers": ["".join(f"{4 * a + b:x}" for a, b in layer) for layer in pairs],
    }
    memory = {
        "weight_bytes": (counts[0] + 3000) * size,
        "expert_vram_bytes": counts[0] * size,
        "expert_ram_bytes": counts[1] * size,
    }
    return state | {"experts": experts, "memory": state["memory"] | memory}
