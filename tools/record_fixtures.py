#!/usr/bin/env python3
"""Record what transformers computes from the tiny models that the C++ tests build.

Run it after changing what tests/support builds. It loads those very weights from their GGUF files,
and rewrites tests/data/oracle. Needs torch, transformers 5.17, gguf and Pillow.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import gguf
import torch
from fixtures import layout, sizes
from fixtures.files import HASH_BUFFERS
from fixtures.models import Draft, make_model, ngram_table
from fixtures.recording import PromptPlan, record
from fixtures.vision import Seeing, TowerSizes

ROOT = Path(__file__).resolve().parents[1]
TEXT = b"The river runs past the old station, where the evening train waits for its passengers. "
PROMPT_TOKENS = 131


def read_keys(path: Path) -> dict[str, Any]:
    return {name: field.contents() for name, field in gguf.GGUFReader(path).fields.items()}


def record_one(models: Path, out: Path) -> str:
    readers = [gguf.GGUFReader(path) for path in models.glob("*.gguf")]
    fields = read_keys(min(models.glob("model*.gguf")))
    tensors = {
        tensor.name: gguf.quants.dequantize(tensor.data, tensor.tensor_type)
        for reader in readers
        for tensor in reader.tensors
    }
    arch, tokens = fields["general.architecture"], fields["tokenizer.ggml.tokens"]
    keys = {name.removeprefix(f"{arch}."): value for name, value in fields.items()}
    end_of_text = tokens.index("<|endoftext|>")  # the first tag
    base = sizes.Sizes(arch, end_of_text, len(tokens), tied="output.weight" not in tensors)
    found = sizes.from_keys(base, keys)

    model, draft = make_model(found), None if arch == "llama" else Draft(found)
    if arch == "qwen4exp":
        table = ngram_table(model, found)
        table.ngram_embedding = torch.nn.Embedding(*tensors["per_layer_token_embd.weight"].shape)
        for key, buffer in HASH_BUFFERS.items():
            getattr(table, buffer).copy_(torch.tensor(keys[key]))
    layout.load_tensors(model, found, tensors)
    if draft:
        layout.load_tensors(draft, found, tensors)
    if draft and (images := sorted(models.glob("*.png"))):
        seeing = Seeing(
            model,
            TowerSizes.from_keys(read_keys(models / "mmproj.gguf")),
            tokens.index("<|image_pad|>"),
        )
        for name, view in seeing.tensors().items():
            view[...] = tensors[name]
        return seeing.record(draft, images, end_of_text, out)
    turn_end = tokens.index("<|im_end|>")
    plan = PromptPlan(TEXT, PROMPT_TOKENS, end_of_text, end_of_text, turn_end, seed=1)
    return record(model, draft, plan, out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", metavar="NAME", nargs="*", help="recordings to make; default all")
    parser.add_argument("--writer", type=Path, default=ROOT / "build/write_tiny_model")
    parser.add_argument("--out", type=Path, default=ROOT / "tests/data/oracle")
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)  # the same sums on every run

    listing = subprocess.check_output([args.writer], text=True).splitlines()
    for name in args.names or dict.fromkeys(line.split()[1] for line in listing):
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([args.writer, name, folder], check=True, stdout=subprocess.DEVNULL)
            print(f"{name}: {record_one(Path(folder), args.out / name)}", flush=True)


if __name__ == "__main__":
    main()
