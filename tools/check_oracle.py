#!/usr/bin/env python3
"""Compare `lode logits` with what transformers computed for folders that oracle.py wrote.

Each device runs each fixture as a prompt, token by token, and through the draft layer.
"""

import argparse
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np

VOCABULARY = 512
MODES = {"prompt": [], "window 1": ["--window", "1"], "draft": ["--draft"]}


def check(lode: Path, folder: Path, device: str, mode: str) -> bool:
    """Float32 is within 1e-3 everywhere. 16-bit paths may flip a router choice in a few rows."""
    tokens = folder / "tokens.txt"
    with tempfile.NamedTemporaryFile() as out:
        call = [lode, "logits", folder / "model.gguf", "--tokens", tokens, "--out", out.name]
        options = ["--device", device, "--threads", "2", *MODES[mode]]
        options += [f"--image={image}" for image in sorted(folder.glob("*.png"))]
        subprocess.run([*map(str, call), *options], check=True, stderr=subprocess.DEVNULL)
        found = np.fromfile(out.name, "<f4")
    drafts = mode == "draft"
    expected = np.fromfile(folder / ("mtp_logits.f32" if drafts else "logits.f32"), "<f4")
    errors = np.abs(found - expected).reshape(-1, VOCABULARY).max(axis=1)
    median, ninetieth, largest = np.quantile(errors, [0.5, 0.9, 1])
    good = largest <= 1e-3 if device == "reference" else median <= 0.15 and ninetieth <= 0.2
    figures = f"median {median:.1e}  90% {ninetieth:.1e}  largest {largest:.1e}"
    verdict = "ok" if good else "FAILED"
    print(f"{verdict:6} {folder.name:22} {device:9} {mode:8}  {figures}\n", end="")
    return bool(good)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lode", type=Path, help="the program")
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--devices", nargs="+", default=["reference", "cpu", "gpu"])
    args = parser.parse_args()
    cases = product(args.folders, args.devices, MODES)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda case: check(args.lode, *case), cases))
    raise SystemExit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
