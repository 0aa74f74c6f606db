#!/usr/bin/env python3
"""Times `lode serve` on a stand-in (standin/standin.py), as a client sees it over HTTP.

    bench/server.py build/lode FOLDER [CASE...] [--options="--device gpu"]

    single     One stream
    streams-N  2, 4, 8 or 32 streams on different subjects, in total
    schema     A round under a JSON schema, beside the same text without one
    overtake   The first token of a 100-token request while a long prompt is read
    cached     The first token of that long conversation plus 64 tokens
    bench      `lode bench` on the prompt of `single`
    disk       The same as `cached` after a restart, with the files out of the system's cache

Without a CASE, all run. Each line is printed as soon as it is known, with the goal for an H100 if
it has one. A case fails if the model leaves the stand-in's expected ids, or if it overruns its
share of --seconds. The others still run, and the exit status is 1.
"""

import argparse
import json
import math
import os
import re
import shlex
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from http.client import HTTPConnection
from itertools import pairwise
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Ids = list[int]

SETTLING_TOKENS = 64  # are left out of a stream's speed, as `lode bench` does
SUBJECTS, MANY_STREAMS = 8, 32
SHORT_PROMPT, NEW_TOKENS, SHORT_ANSWER = 100, 64, 8
OVERTAKE_AT = (0.1, 0.5, 0.8)  # shares of the long prompt

ONE_STRING = {"type": "string"}
SHORT_STRING = {"type": "string", "maxLength": 200}
RECORDS = {
    "type": "array",
    "minItems": 1000,
    "items": {"type": "object", "properties": {"a": SHORT_STRING}, "required": ["a"]},
}


@dataclass
class Answer:
    """Times are in seconds of `time.monotonic`."""

    sent: float
    times: list[float] = field(default_factory=list)  # of each piece, which is one token
    pieces: list[str] = field(default_factory=list)
    timings: Json = field(default_factory=dict)

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def first_ms(self) -> float:
        return 1e3 * (self.times[0] - self.sent)

    @property
    def rounds(self) -> int:
        return int(self.timings["predicted_n"] - 1 - self.timings.get("draft_n_accepted", 0))

    @property
    def round_ms(self) -> float:
        return 1e3 * (self.times[-1] - self.times[0]) / self.rounds

    @property
    def settled(self) -> float:
        """The end of the round that completes the settling tokens. Its pieces come together."""
        index = min(SETTLING_TOKENS, len(self.times) // 2) - 1
        for now, following in pairwise(self.times[index:]):
            if 1e3 * (following - now) > self.round_ms / 4:
                return now
        return self.times[index]

    @property
    def rows_per_round(self) -> float:
        return 1 + float(self.timings.get("draft_n", 0)) / self.rounds

    @property
    def tokens_per_round(self) -> float:
        return float(self.timings["predicted_n"] - 1) / self.rounds


def speed(answers: list[Answer]) -> float:
    """Tokens a second while all streams decode, once one has settled. NaN if they never did."""
    settled = min(answer.settled for answer in answers)
    start = max(settled, *(answer.times[0] for answer in answers))
    end = min(answer.times[-1] for answer in answers)
    if end <= start:
        return math.nan
    return sum(start < at <= end for answer in answers for at in answer.times) / (end - start)


def listed(values: list[float], digits: int = 0) -> str:
    return ", ".join(f"{value:.{digits}f}" for value in values)


def goal(met: bool, wording: str) -> str:
    return f" [{'meets' if met else 'MISSES'} {wording}]"


def drop_from_page_cache(folder: Path) -> int:
    """Returns the bytes in the folder's files."""
    files = list(filter(Path.is_file, folder.rglob("*")))
    for path in files:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return sum(path.stat().st_size for path in files)


def file_system(folder: Path) -> str:
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    kinds = {place: kind for _, place, kind, *_ in mounts if folder.resolve().is_relative_to(place)}
    return kinds[max(kinds, key=len)]


class Server:
    """One `lode serve` at a time, with all its files in `folder`."""

    def __init__(self, command: list[str], folder: Path) -> None:
        self.command, self.folder, self.log = command, folder, folder / "log"
        self.process: subprocess.Popen[bytes] | None = None
        self.options: tuple[str, ...] = ()
        self.address = ""
        self.environment = {k: v for k, v in os.environ.items() if not k.endswith("_API_KEY")}
        self.environment |= dict.fromkeys(("XDG_CACHE_HOME", "XDG_STATE_HOME"), str(folder))

    def ensure(self, *options: str) -> None:
        if self.process and self.process.poll() is None and options == self.options:
            return
        self.kill()
        started = time.monotonic()
        with self.log.open("wb") as log:
            command = [*self.command, *options, "--port", "0"]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=self.environment)
        self.options = options
        while not (found := re.search(r"listening on http://(\S+)\n", "".join(self.lines()))):
            if self.process.poll() is not None:
                raise RuntimeError(f"the server ended with status {self.process.returncode}")
            time.sleep(0.02)
        self.address = found[1]
        plan = "".join(line.strip() for line in self.lines() if " of weights" in line)
        report("", f"Started in {time.monotonic() - started:.1f} s. {plan}")

    def lines(self) -> list[str]:
        if not self.log.exists():
            return []
        return self.log.read_text(errors="replace").splitlines(keepends=True)

    def stop(self) -> None:
        """Lets it save its conversations."""
        if self.process and self.process.poll() is None:
            started = time.monotonic()
            self.process.terminate()
            self.process.wait()
            report("", f"Saved and stopped in {time.monotonic() - started:.1f} s")

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(timeout=5)
        self.process = None

    def post(self, path: str, body: bytes) -> Iterator[bytes]:
        with closing(HTTPConnection(self.address)) as connection:
            connection.request("POST", path, body)
            response = connection.getresponse()
            if response.status != 200:
                raise RuntimeError(f"{path}: {response.status} {response.read().decode()}")
            yield from response

    def ask(self, path: str, **fields: object) -> Json:
        reply: Json = json.loads(b"".join(self.post(path, json.dumps(fields).encode())))
        return reply

    def spell(self, ids: Ids) -> str:
        return str(self.ask("/detokenize", tokens=ids)["content"])

    def tokenize(self, text: str) -> Ids:
        return list(self.ask("/tokenize", content=text)["tokens"])

    def complete(
        self,
        prompt: Ids | str,
        tokens: int,
        on_progress: Callable[[float], None] | None = None,
        **fields: object,
    ) -> Answer:
        fields |= dict(prompt=prompt, max_tokens=tokens, temperature=0, stream=True)
        body = json.dumps(fields | dict(return_progress=on_progress is not None)).encode()
        answer = Answer(time.monotonic())
        for line in self.post("/v1/completions", body):
            now = time.monotonic()
            event = json.loads(line[6:]) if line.startswith(b"data: {") else {}
            if "error" in event:
                raise RuntimeError(event["error"]["message"])
            if on_progress and (progress := event.get("prompt_progress")):
                on_progress(progress["processed"] / progress["total"])
            if event and (piece := event["choices"][0]["text"]):
                answer.times.append(now)
                answer.pieces.append(piece)
            answer.timings = event.get("timings", answer.timings)
        if not answer.timings:
            raise RuntimeError("the stream broke off")
        return answer


class Benchmark:
    """Each case yields its lines. Figures come before the check of the ids, which may fail."""

    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args = args
        context = max(args.long_tokens, args.prompt_tokens + 2 * args.n) + 2048
        self.model = [str(args.folder), "--max-context", str(context), *shlex.split(args.options)]
        self.server = Server([args.lode, "serve", *self.model], folder)
        self.threads = ThreadPoolExecutor(MANY_STREAMS)
        self.chain = self.ids("chain")
        self.single_speed = 0.0
        self.dropping: Future[int] | None = None
        self.conversation: Ids | None = None  # empty if it could not be read

    def ids(self, name: str) -> Ids:
        return [int(word) for word in (self.args.folder / f"{name}.txt").read_text().split()]

    def stream_prompt(self, index: int) -> Ids:
        return self.ids(f"prompt-stream{index}")[-self.args.prompt_tokens :]

    def passage(self, index: int, length: int) -> Ids:
        """One of MANY_STREAMS places that are spread over the chain, and so over its subjects."""
        start = index % MANY_STREAMS * (len(self.chain) // MANY_STREAMS)
        return self.chain[start : start + length]

    def check(self, prompt: Ids, answer: Answer) -> None:
        start, count = self.chain.index(prompt[-1]) + 1, answer.timings["predicted_n"]
        if answer.text != self.server.spell((self.chain * 2)[start : start + count]):
            raise RuntimeError(f"the answer is not the expected ids: {answer.text[:60]!r}")

    def decode(self, prompt: Ids, **fields: object) -> Answer:
        return self.server.complete(prompt, self.args.n, None, cache_prompt=False, **fields)

    def single(self) -> Iterator[str]:
        self.server.ensure()
        prompt = self.stream_prompt(0)
        answers = [
            self.server.complete(prompt, 2 * self.args.n, cache_prompt=False) for _ in range(3)
        ]
        speeds = [speed([answer]) for answer in answers]
        self.single_speed = statistics.median(speeds)
        yield (
            f"{self.single_speed:.1f} tokens/s ({listed(speeds, 1)}); "
            f"{answers[-1].round_ms:.2f} ms and {answers[-1].tokens_per_round:.2f} tokens a round"
        )
        for answer in answers:
            self.check(prompt, answer)

    def streams(self, count: int) -> Iterator[str]:
        if count <= SUBJECTS:
            self.server.ensure()
            prompts = [self.stream_prompt(index) for index in range(count)]
        else:
            length = min(self.args.prompt_tokens, SHORT_PROMPT)
            context = str(length + self.args.n + 2048)
            self.server.ensure("--parallel", str(count), "--max-context", context)
            prompts = [self.passage(index, length) for index in range(count)]
        # The first run also learns what drafts cost with so many streams.
        for run in ("first", "second") if count >= SUBJECTS else ("first",):
            answers = list(self.threads.map(self.decode, prompts))
            seconds = max(a.times[-1] for a in answers) - min(a.sent for a in answers)
            rate = speed(answers)
            yield (
                f"{rate:.1f} tokens/s in the {run} run, or "
                f"{count * self.args.n / seconds:.1f} with its prompts of {len(prompts[0])}; "
                f"{statistics.mean(a.round_ms for a in answers):.2f} ms and "
                f"{statistics.mean(a.tokens_per_round for a in answers):.2f} tokens a round"
                + (goal(rate >= 1200, "1,200") if count == SUBJECTS else "")
            )
            for prompt, answer in zip(prompts, answers, strict=True):
                self.check(prompt, answer)

    def schema(self) -> Iterator[str]:
        self.server.ensure()
        prompt = self.stream_prompt(0)

        def held_to(schema: Json, **fields: object) -> Answer:
            wanted = {"type": "json_schema", "schema": schema}
            return self.decode(prompt, response_format=wanted, **fields)

        def compare(name: str, answers: list[Answer], free: list[Answer]) -> str:
            held_ms, free_ms = (statistics.mean(a.round_ms for a in x) for x in (answers, free))
            return (
                f"{held_ms / free_ms - 1:+.1%} a round in {name}: {held_ms:.2f} ms for "
                f"{answers[-1].rows_per_round:.2f} rows, against {free_ms:.2f} ms for "
                f"{free[-1].rows_per_round:.2f}" + goal(held_ms <= 1.1 * free_ms, "10%")
            )

        # Once the string is open the model follows its chain, and without a schema it does too.
        self.decode(prompt)  # other cases may have displaced a lone stream's recorded rounds
        held = [held_to(ONE_STRING)]
        free = [self.decode(prompt + self.server.tokenize('"')) for _ in range(2)]
        held.append(held_to(ONE_STRING))
        yield compare("one long string", held, free)
        # The stand-in would fill every gap of the JSON with as much white space as it may.
        blanks = [[token, False] for blank in " \t\n" for token in self.server.tokenize(blank)]
        yield compare("records of short strings", [held_to(RECORDS, logit_bias=blanks)], free)
        if not f'"{free[0].text}'.startswith(held[1].text):
            raise RuntimeError(f"the schema changed the text to {held[1].text[:60]!r}")

    def read_long_prompt(self, on_progress: Callable[[float], None] | None = None) -> Answer:
        self.conversation = []
        prompt = self.ids("prompt-131072")[-self.args.long_tokens :]
        answer = self.server.complete(prompt, SHORT_ANSWER, on_progress)
        self.conversation = prompt + self.server.tokenize(answer.text)
        return answer

    def overtake(self) -> Iterator[str]:
        """Each short request is sent just as a pass has ended, so it waits for a whole one."""
        self.server.ensure()
        prompts = [self.passage(1 + index, SHORT_PROMPT) for index in range(len(OVERTAKE_AT))]
        sent: list[Callable[[], Answer]] = []

        def on_progress(share: float) -> None:
            if len(sent) < len(prompts) and OVERTAKE_AT[len(sent)] <= share < 1:
                sent.append(self.threads.submit(ask_short, prompts[len(sent)], share).result)

        def ask_short(prompt: Ids, share: float) -> Answer:
            answer = self.server.complete(prompt, 1)
            line = f"{answer.first_ms:.0f} ms, with {share:.0%} of the prompt read"
            report("overtake", line + goal(answer.first_ms <= 500, "500 ms"))
            return answer

        long = self.read_long_prompt(on_progress)
        answers = [result() for result in sent]
        read, seconds = long.timings["prompt_n"], long.first_ms / 1e3
        yield f"Its {read} tokens took {seconds:.1f} s, or {read / seconds:.0f} tokens/s"
        if not answers:
            raise RuntimeError("the prompt was read in one pass: raise --long-tokens")
        self.check(self.ids("prompt-131072"), long)
        for prompt, answer in zip(prompts, answers, strict=False):
            self.check(prompt, answer)

    def long_conversation(self) -> Ids:
        self.server.ensure()
        if self.conversation is None:
            self.read_long_prompt()
        if not self.conversation:
            raise RuntimeError("the long prompt was not read")
        return self.conversation

    def next_turn(self, as_text: bool, most_ms: int) -> Iterator[str]:
        history = self.long_conversation()
        prompt = history + self.passage(len(history), NEW_TOKENS)
        answer = self.server.complete(
            self.server.spell(prompt) if as_text else prompt, SHORT_ANSWER
        )
        self.conversation = prompt + self.server.tokenize(answer.text)
        timings = answer.timings
        yield (
            f"{answer.first_ms:.0f} ms as {'text' if as_text else 'ids'}, of which the engine took "
            f"{timings['prompt_ms']:.0f}; {timings['cache_n']} tokens cached, "
            f"{timings['prompt_n']} read" + goal(answer.first_ms <= most_ms, f"{most_ms} ms")
        )
        self.check(prompt, answer)
        if timings["prompt_n"] > NEW_TOKENS + 1:
            raise RuntimeError("more than the new tokens were read")

    def cached(self) -> Iterator[str]:
        for as_text in (False, False, True, False):
            yield from self.next_turn(as_text, most_ms=100)

    def stop_server(self) -> Future[int]:
        """Its files go to the disk while the next case runs."""
        self.server.stop()
        conversations = self.server.folder / "lode" / "conversations"
        self.dropping = self.dropping or self.threads.submit(drop_from_page_cache, conversations)
        return self.dropping

    def disk(self) -> Iterator[str]:
        if self.conversation is None:
            self.dropping = None
            self.long_conversation()
        dropping = self.stop_server()
        self.server.ensure()
        yield f"{dropping.result() / 1e9:.1f} GB are saved on {file_system(self.server.folder)}"
        yield from self.next_turn(as_text=False, most_ms=3000)

    def bench(self) -> Iterator[str]:
        self.stop_server()
        prompt = self.server.folder / "prompt.txt"
        prompt.write_text(" ".join(map(str, self.stream_prompt(0))))
        command = [self.args.lode, "bench", *self.model, "--tokens", str(prompt), "--json"]
        with self.server.log.open("wb") as log:
            output = subprocess.check_output(
                [*command, "-n", str(2 * self.args.n)], stderr=log, env=self.server.environment
            )
        result = json.loads(output)
        rate = result["decode_per_second"]
        yield (
            f"{rate:.1f} tokens/s; {result['round_ms']:.2f} ms and "
            f"{result['tokens_per_round']:.2f} tokens a round"
        )
        if self.single_speed:
            share = self.single_speed / rate
            yield f"One stream over HTTP has {share:.1%} of that" + goal(share >= 0.97, "97%")


# Those with a goal come first, in the order that needs the fewest starts. Each has the most that it
# may take of --seconds, with room for a start.
CASES: dict[str, tuple[Callable[[Benchmark], Iterator[str]], float]] = {
    "single": (Benchmark.single, 0.4),
    "streams-8": (partial(Benchmark.streams, count=SUBJECTS), 0.25),
    "schema": (Benchmark.schema, 0.2),
    "overtake": (Benchmark.overtake, 0.45),
    "cached": (Benchmark.cached, 0.45),
    "bench": (Benchmark.bench, 0.25),
    "disk": (Benchmark.disk, 0.45),
    **{f"streams-{n}": (partial(Benchmark.streams, count=n), 0.25) for n in (2, 4, MANY_STREAMS)},
}


class OverrunError(Exception):
    pass


def overrun(*_: object) -> None:
    raise OverrunError("out of time")


def report(name: str, line: str) -> None:
    print(f"{name:<11}{line}", flush=True)


def run_case(benchmark: Benchmark, name: str, seconds: float) -> bool:
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds)
            for line in CASES[name][0](benchmark):
                report(name, line)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except Exception as error:
        report(name, f"FAILED: {type(error).__name__}: {error}")
        for line in benchmark.server.lines()[-3:]:
            report("", f"log: {line.strip()}")
        if isinstance(error, OverrunError):
            benchmark.server.kill()  # which also ends the threads that wait for it
        return False
    return True


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("lode", metavar="LODE", help="the program")
    add("folder", metavar="FOLDER", type=Path, help="the stand-in")
    add("cases", metavar="CASE", nargs="*", help=", ".join(CASES))
    add("--options", default="", help="model options for `lode serve` and `lode bench`")
    add("--seconds", type=float, default=75, help="for all cases together (default: 75)")
    add("--cache-dir", type=Path, help="where to make a folder for the saved conversations")
    add("-n", type=int, default=256, help="tokens of a stream; twice that alone (default: 256)")
    add("--prompt-tokens", type=int, default=1024, help="in a stream's prompt (at most 1024)")
    add("--long-tokens", type=int, default=100_000, help="in the long prompt (default: 100000)")
    args = parser.parse_intermixed_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"expected cases out of {', '.join(CASES)}, found {', '.join(unknown)}")
    if min(args.n, args.prompt_tokens, args.long_tokens) < 16:
        parser.error("expected 16 or more for -n, --prompt-tokens and --long-tokens")
    if not (args.folder / "chain.txt").is_file():
        parser.error(f"expected a stand-in in {args.folder}, found no chain.txt")
    return args


def main() -> int:
    args = parse_arguments()
    started, passed = time.monotonic(), True
    signal.signal(signal.SIGALRM, overrun)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory(dir=args.cache_dir, ignore_cleanup_errors=True) as folder:
        benchmark = Benchmark(args, Path(folder))
        try:
            for name in (name for name in CASES if name in (args.cases or CASES)):
                left = args.seconds - (time.monotonic() - started)
                if left <= 0:
                    report(name, "SKIPPED: out of time")
                limit = min(left, CASES[name][1] * args.seconds)
                passed &= left > 0 and run_case(benchmark, name, limit)
        finally:
            benchmark.server.kill()
    report("", f"{'Passed' if passed else 'FAILED'} in {time.monotonic() - started:.0f} s")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
