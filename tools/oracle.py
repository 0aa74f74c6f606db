#!/usr/bin/env python3
"""Build a small random model, write it as GGUF, and record what transformers computes from it.

OUT_DIR receives:
  model.gguf, mtp.gguf  the model; only qwen4exp has its draft layer in a file of its own
  tokens.txt            the prompt's ids, chosen so that no router or indexer is close to a tie
  logits.f32            float32 [tokens, 512]; row t is the output after token t
  mtp_logits.f32        the draft layer's; row t joins position t with token t+1
  greedy.txt            the 32 ids that argmax decoding adds to the prompt
  tokenizer_cases.json  texts and their ids

With --images it also receives mmproj.gguf, image-0.png and image-1.png. The prompt is then random
text around a placeholder for each image, the logits have a row for each of an image's positions,
and there is no greedy.txt. --checkpoint then saves the tower in OUT_DIR/tower.

The weights are exact in BF16, so --dtype, --merged and --outliers leave the results as they are.
Needs torch, transformers 5.17, gguf and Pillow.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fixtures import layout, vocabulary
from fixtures.files import Writer, ngram_keys
from fixtures.models import Draft, Model, make_model, randomise
from fixtures.recording import PromptPlan, record
from fixtures.sizes import Sizes, to_keys
from fixtures.vision import Seeing, TowerSizes, draw_images

TEMPLATE = Path(__file__).resolve().parents[1] / "tests/data/chat_template.jinja"

# `wide` has the real row lengths and head counts, with few layers and experts.
# fmt: off
MEDIUM = dict(width=512, layers=8, delta_key_heads=4, delta_value_heads=12, query_heads=12,
              kv_heads=1, experts=64, experts_used=10, expert_width=128, ffn_width=128, low_rank=64,
              heads_per_ngram=8, ngram_rows=5000, indexer_budget=64)
PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "qwen4exp": dict(
        small={},
        medium=MEDIUM,
        wide=dict(width=2560, delta_key_heads=16, delta_value_heads=48, query_heads=24, experts=16,
                  experts_used=10, expert_width=640, ffn_width=640, low_rank=320, heads_per_ngram=8,
                  ngram_rows=5000)),
    "qwen35moe": dict(
        small=dict(delta_value_heads=4, experts=12, experts_used=4),
        medium=MEDIUM,
        wide=dict(width=2048, delta_key_heads=16, delta_value_heads=32, query_heads=16, experts=16,
                  experts_used=8, expert_width=512, ffn_width=512)),
    "qwen35": dict(
        small=dict(ffn_width=256, tied=True),
        medium=MEDIUM | dict(ffn_width=1024),
        wide=dict(width=2560, delta_key_heads=16, delta_value_heads=32, query_heads=16, kv_heads=4,
                  ffn_width=9216, tied=True)),
}
SIZE_OPTIONS = ("width", "layers", "attention_interval", "query_heads", "kv_heads",
                "delta_key_heads", "delta_value_heads", "ffn_width", "experts", "experts_used",
                "expert_width", "low_rank", "indexer_heads", "indexer_budget", "heads_per_ngram")
# fmt: on


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("arch", choices=PRESETS)
    add("out", metavar="OUT_DIR", type=Path)
    add("--seed", type=int, default=1)
    add("--preset", choices=PRESETS["qwen4exp"], default="small")
    add("--dtype", choices=("bf16", "f32"), default="bf16")
    add("--merged", action="store_true", help="store projections of one input as one tensor")
    add("--outliers", action="store_true", help="make some channels 2^10 or 2^17 times larger")
    add("--images", action="store_true", help="add a vision tower, and two images to the prompt")
    add("--template", type=Path, default=TEMPLATE, help="the chat template to store")
    add("--checkpoint", action="store_true", help="also save OUT_DIR/checkpoint for `lode convert`")
    group = parser.add_argument_group("sizes, in place of the preset's")
    for name in SIZE_OPTIONS:
        group.add_argument("--" + name.replace("_", "-"), metavar="N", type=int)
    return parser.parse_args()


def write_ggufs(
    args: argparse.Namespace, writer: Writer, sizes: Sizes, model: Model, draft: Draft
) -> None:
    main_tensors, draft_tensors = (layout.to_tensors(part, sizes) for part in (model, draft))
    for tensors in (main_tensors, draft_tensors):
        if args.outliers:
            layout.add_outliers(tensors, sizes)
        if args.merged:
            layout.merge_projections(tensors, sizes)
    keys = to_keys(sizes, with_draft=True)
    if sizes.arch == "qwen4exp":
        keys["nextn_shared_target_tensors"] = True
        writer.write_gguf(args.out / "mtp.gguf", keys, draft_tensors)
        keys, draft_tensors = to_keys(sizes, with_draft=False) | ngram_keys(model, sizes), {}
    writer.write_gguf(args.out / "model.gguf", keys, main_tensors | draft_tensors)


def record_images(
    args: argparse.Namespace, writer: Writer, model: Model, draft: Draft, rng: np.random.Generator
) -> str:
    sizes = TowerSizes(output_width=model.config.hidden_size)
    if args.preset == "wide":
        sizes = sizes.with_real_widths()
    seeing = Seeing(model, sizes, vocabulary.IMAGE)
    seeing.randomise(rng)
    args.out.mkdir(parents=True, exist_ok=True)
    writer.write_mmproj(args.out / "mmproj.gguf", sizes.to_keys(), seeing.tensors())
    if args.checkpoint:
        seeing.save(args.out / "tower")
    return seeing.record(draft, draw_images(args.out, rng), vocabulary.ORDINARY, args.out)


def main() -> None:
    args = parse_arguments()
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)  # the same sums on every run

    chosen = {name: getattr(args, name) for name in SIZE_OPTIONS if getattr(args, name)}
    sizes = Sizes(args.arch, vocabulary.END_OF_TEXT, vocabulary.SIZE)
    sizes = replace(sizes, **PRESETS[args.arch][args.preset] | chosen)
    model, draft, rng = make_model(sizes), Draft(sizes), np.random.default_rng(args.seed)
    randomise(model, sizes, rng)
    randomise(draft, sizes, rng)
    model.lm_head.weight[vocabulary.ORDINARY :] *= 0.25  # so that generation seldom picks a tag

    words = vocabulary.make_vocabulary()
    plan = PromptPlan(
        text=words.encoder.encode(vocabulary.CORPUS).ids,
        length=203 if args.preset == "medium" else 131,
        ordinary=vocabulary.ORDINARY,
        end_of_text=vocabulary.END_OF_TEXT,
        turn_end=vocabulary.TURN_END,
        seed=args.seed,
        strictness=1 if args.preset == "small" else 0.05,  # more choices leave smaller gaps
    )
    template = args.template.read_text(encoding="utf-8")
    writer = Writer(args.arch, words, template, bf16=args.dtype == "bf16")
    if args.images:
        summary = record_images(args, writer, model, draft, rng)
    else:
        summary = record(model, draft, plan, args.out)
    cases = [{"text": text, "ids": words.encoder.encode(text).ids} for text in vocabulary.CASES]
    (args.out / "tokenizer_cases.json").write_text(json.dumps(cases) + "\n")

    write_ggufs(args, writer, sizes, model, draft)
    if args.checkpoint:
        writer.write_checkpoint(args.out / "checkpoint", model, draft)
    print(f"{args.arch} {args.preset} seed {args.seed}: {summary}")


if __name__ == "__main__":
    main()
