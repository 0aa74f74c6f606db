#!/usr/bin/env python3
"""Compares two builds of Lode on one benchmark.

    bench/versus.py old/lode build/lode model.gguf --tokens prompt.txt --spec 1

Whatever follows the two programs goes to `lode bench`. The builds run in the order A B B A, so that
a steady drift of the machine costs both the same. The exit status is 1 if their outputs differ.
"""

import argparse
import json
import statistics
import subprocess
import sys
from typing import Any

FIGURES = (
    "load_s",
    "prompt_per_second",
    "decode_per_second",
    "round_ms",
    "tokens_per_round",
    "vram_peak_mib",
    "ram_peak_mib",
)

Run = dict[str, Any]


def bench(program: str, arguments: list[str]) -> Run:
    command = [program, "bench", "--repeat", "1", *arguments, "--json"]
    try:
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
    run: Run = json.loads(output)
    return run


def describe(values: list[float]) -> str:
    return f"{statistics.median(values):.5g} ({min(values):.5g} to {max(values):.5g})"


def report(a: list[Run], b: list[Run]) -> None:
    print(f"{'median (range)':<20}{'A':>36}{'B':>36}{'B / A':>9}")
    for figure in FIGURES:
        before, after = ([run[figure] for run in runs] for runs in (a, b))
        base = statistics.median(before)
        ratio = f"{statistics.median(after) / base:.3f}" if base else "-"
        print(f"{figure:<20}{describe(before):>36}{describe(after):>36}{ratio:>9}")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--blocks", type=int, default=2, help="how often to run A B B A")
    parser.add_argument("a", help="the first build's lode")
    parser.add_argument("b", help="the second build's")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="MODEL and options")
    options = parser.parse_args()
    if options.blocks < 1:
        parser.error(f"--blocks should be 1 or more, but is {options.blocks}")

    a: list[Run] = []
    b: list[Run] = []
    order = [(options.a, a), (options.b, b), (options.b, b), (options.a, a)] * options.blocks
    for number, (program, runs) in enumerate(order, start=1):
        print(f"Run {number} of {len(order)}: {program}", file=sys.stderr)
        runs.append(bench(program, options.arguments))

    report(a, b)
    identical = len({run["output_sha256"] for run in a + b}) == 1
    print("All outputs were identical." if identical else "The outputs DIFFERED between runs.")
    return 0 if identical else 1


if __name__ == "__main__":
    sys.exit(main())
