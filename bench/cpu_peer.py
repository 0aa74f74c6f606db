#!/usr/bin/env python3
"""Compares Lode with llama.cpp on the CPU: the same files and threads, taking turns.

    bench/cpu_peer.py PATH/TO/llama-bench MODEL.gguf ...

Each figure is the best of several rounds, and for llama.cpp also the better of flash attention on
and off. Decoding is timed after the prompt. Exits with 1 if Lode is behind on any figure.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Figures:
    prompt: float  # tokens a second
    decode: float
    resident_mib: float


def best(runs: Iterable[Figures]) -> Figures:
    runs = list(runs)
    return Figures(
        max(run.prompt for run in runs),
        max(run.decode for run in runs),
        min(run.resident_mib for run in runs),
    )


def run_json(*command: object) -> tuple[Any, float]:
    """The JSON that a command prints, and its peak resident memory in MiB."""
    words = [str(word) for word in command]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"this command failed: {' '.join(words)}")
    return json.loads(output), usage.ru_maxrss / 1024


def time_lode(options: argparse.Namespace, model: Path, prompt: int) -> Figures:
    result, resident = run_json(
        *(options.lode, "bench", model, "--device", "cpu", "--threads", options.threads),
        *("--spec", 1, "--repeat", 1, "--json"),
        *("--prompt-tokens", prompt, "--max-tokens", options.generate),
    )
    return Figures(result["prompt_per_second"], result["decode_per_second"], resident)


def time_peer(options: argparse.Namespace, model: Path, prompt: int, flash: int) -> Figures:
    common = [options.llama_bench, "-m", model, "-t", options.threads, "-fa", flash, "-ngl", 0]
    common += ["-r", 1, "-o", "json"]
    # Its memory is taken from the first run: for the second it keeps a copy of the KV cache.
    reading, resident = run_json(*common, "-p", prompt, "-n", 0)
    decoding, _ = run_json(*common, "-p", 0, "-n", options.generate, "-d", prompt)
    return Figures(reading[0]["avg_ts"], decoding[0]["avg_ts"], resident)


def compare(options: argparse.Namespace, model: Path, prompt: int) -> bool:
    """Prints a row of the table, and tells whether Lode is level or ahead in all of it."""
    our_runs, their_runs = [], []
    for _ in range(options.rounds):
        for flash in (0, 1):
            our_runs.append(time_lode(options, model, prompt))
            their_runs.append(time_peer(options, model, prompt, flash))
    ours, theirs = best(our_runs), best(their_runs)
    pairs = [
        (ours.prompt, theirs.prompt),
        (ours.decode, theirs.decode),
        (ours.resident_mib, theirs.resident_mib),
    ]
    cells = " | ".join(f"{our:.0f} / {their:.0f} ({our / their:.2f}x)" for our, their in pairs)
    print(f"| {model.stem} | {prompt} | {cells} |", flush=True)
    return best([ours, theirs]) == ours


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("llama_bench", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--lode", type=Path, default=Path(__file__).parents[1] / "build/lode")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--prompts", type=int, nargs="+", default=[512, 4096], metavar="TOKENS")
    parser.add_argument("--generate", type=int, default=128, metavar="TOKENS")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    print(f"Lode / llama.cpp, with {options.threads} threads\n")
    print("| model | prompt | reading, tokens/s | decoding, tokens/s | peak RSS, MiB |")
    print("| --- | --: | --: | --: | --: |")
    ahead = [compare(options, model, size) for model in options.models for size in options.prompts]
    return 0 if all(ahead) else 1


if __name__ == "__main__":
    sys.exit(main())
