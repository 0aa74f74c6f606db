#!/usr/bin/env python3
"""Write a stand-in model for timing: a published pack's tensor names, shapes, types and shards.

Every branch has random weights and does its full work, but the residual stays close to the token's
embedding. That names the next token of a fixed chain, steers the routers with the real model's
locality, and names a draft that is right as often as --accept says. The output is therefore no test
of the layers.

Beside the GGUF files, OUT_DIR receives chain.txt, and for each NAME of 64, 512, 4096, 32768, 131072
and stream0 to stream7, the ids prompt-NAME.txt and their greedy continuation expect-NAME.txt.
Needs Python 3.11 and numpy.
"""

import argparse
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from container import header
from script import Script
from tables import Pack
from weights import Weights, make_pool

HERE = Path(__file__).resolve().parent
TEMPLATE = HERE.parents[1] / "tests/data/chat_template.jinja"


def choose_pack(args: argparse.Namespace) -> Pack:
    pack = Pack.read(args.data, args.pack)
    layers, experts = args.layers or pack.layers, args.experts or pack.experts
    if not 4 <= layers <= pack.layers:
        raise ValueError(f"expected --layers from 4 to {pack.layers}, found {layers}")
    if not 10 <= experts <= 512:
        raise ValueError(f"expected --experts from 10 to 512, found {experts}")
    if not 0 <= args.accept <= 1 or args.seed < 0:
        raise ValueError("expected --accept from 0 to 1, and --seed from 0")
    pack.layers, pack.experts = layers, experts
    return pack


def prepare_folder(folder: Path, size: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.glob("*.gguf")):
        raise ValueError(f"{folder} already holds a GGUF file: remove it or choose another folder")
    need, free = size / 1e9 + 0.1, shutil.disk_usage(folder).free / 1e9
    if need > free:
        raise ValueError(
            f"{need:.1f} GB are needed, but {folder} has {free:.1f}: try --sparse-table or --layers"
        )


def write(args: argparse.Namespace) -> None:
    pack = choose_pack(args)
    files = pack.files(args.template.read_text(encoding="utf-8"), args.mtp_experts.upper())
    if args.draft_only:
        files = {name: file for name, file in files.items() if name == "mtp.gguf"}
        if not files:
            raise ValueError(f"{args.pack} has no draft file of its own: leave out --draft-only")
    hole = "per_layer_token_embd" if args.sparse_table else None
    filled = {t for file in files.values() for t in file.tensors if t.role != hole}
    prepare_folder(args.out, sum(t.size for t in filled))

    heads, jobs = [], []
    with ThreadPoolExecutor() as threads:
        kinds = list({t.kind for t in filled})
        pools = zip(kinds, threads.map(partial(make_pool, args.seed), kinds), strict=True)
        script = Script(pack.width, args.seed, args.accept)
        weights = Weights(pack.arch, pack.width, pack.layers, args.seed, script, dict(pools))
        for name, file in files.items():
            head, offsets = header(file)
            data = np.asarray(np.memmap(args.out / name, np.uint8, "w+", shape=offsets[-1]))
            heads.append((data, head))
            for t, at in zip(file.tensors, offsets, strict=False):
                jobs += weights.jobs(t, data[at : at + t.size]) if t in filled else []
        list(threads.map(lambda job: job(), jobs))
    for data, head in heads:  # last, so that an interrupted run leaves nothing that loads
        data[: len(head)] = np.frombuffer(head, np.uint8)
    for name, ids in script.files():
        (args.out / f"{name}.txt").write_text(" ".join(map(str, ids.tolist())) + "\n")
    print(args.out / next(iter(files)))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("pack", metavar="PACK", help="a table in packs/, such as gsq-q2_0")
    add("out", metavar="OUT_DIR", type=Path)
    add("--seed", type=int, default=1)
    add("--accept", type=float, default=0.75, help="share of greedy drafts that are right")
    add("--layers", type=int, help="keep only the first LAYERS layers")
    add("--experts", type=int, help="routed experts in a layer")
    add("--sparse-table", action="store_true", help="leave the n-gram table as a hole in the file")
    add("--mtp-experts", choices=("q2_0", "q8_0"), default="q2_0", help="expert type in mtp.gguf")
    add("--draft-only", action="store_true", help="write mtp.gguf, but not the model")
    add("--template", type=Path, default=TEMPLATE, help="the chat template to store")
    add("--data", type=Path, default=HERE, help="the folder that holds packs/ and models/")
    try:
        write(parser.parse_args())
    except (ValueError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
