"""Turns the tables of a published pack into the contents of GGUF files.

models/ARCH.toml gives the metadata, and the shapes of the tensors in each kind of layer.
packs/PACK.toml gives each tensor's type, which is F32 unless listed and may differ between layers.
`shard_starts` names the first tensor of each shard after the first, and `table_shard` is a shard
that holds only the n-gram table. NVFP4 experts come with scales, trellis experts with a rotation,
and an I8 table with a file of its own.

The tables rest on third-party dumps of the published headers. Where those show only sizes and
counts, the types of some dense tensors were inferred.
"""

import tomllib
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from blocks import TYPES, generator
from container import File, Metadata, Tensor
from script import VOCABULARY, WORDS_END
from weights import WEIGHT

Table = dict[str, Any]

ATTENTION_INTERVAL, NGRAM_LAYER = 4, 1
TAGS = """
<|endoftext|> <|im_start|> <|im_end|> <|object_ref_start|> <|object_ref_end|> <|box_start|>
<|box_end|> <|quad_start|> <|quad_end|> <|vision_start|> <|vision_end|> <|vision_pad|>
<|image_pad|> <|video_pad|> <tool_call> </tool_call> <|fim_prefix|> <|fim_middle|> <|fim_suffix|>
<|fim_pad|> <|repo_name|> <|file_sep|> <tool_response> </tool_response> <think> </think>
<|audio_start|> <|audio_end|> <tts_pad> <tts_text_bos> <tts_text_eod> <tts_text_bos_single>
<|audio_pad|>
""".split()
NORMAL, CONTROL, USER_DEFINED, UNUSED = 1, 3, 4, 5


def read_table(path: Path) -> Table:
    return tomllib.loads(path.read_text(encoding="utf-8"))


def type_in_layer(types: str | dict[str, str], layer: int | None) -> str:
    """`types` is one type, or maps types to layers such as "0-2 7", and one of them to "rest"."""
    if isinstance(types, str):
        return types
    for kind, layers in types.items():
        for run in layers.removeprefix("rest").split():
            first, _, last = run.partition("-")
            if layer in range(int(first), int(last or first) + 1):
                return kind
    return next(kind for kind, layers in types.items() if layers == "rest")


def tokenizer(template: str) -> Metadata:
    """Bytes, then words of a space and up to four letters, each merged from its prefix."""
    spellings = (letters for n in range(1, 5) for letters in product(ascii_lowercase, repeat=n))
    words = ["Ġ" + "".join(letters) for letters in islice(spellings, WORDS_END - 256)]
    tokens = [*map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)]), *words, *TAGS]
    padding = [f"[PAD{i}]" for i in range(len(tokens), VOCABULARY)]
    tags = [USER_DEFINED if "tool" in tag or "think" in tag else CONTROL for tag in TAGS]
    return {
        "tokenizer.ggml.tokens": ("str", tokens + padding),
        "tokenizer.ggml.token_type": ("i32", [NORMAL] * WORDS_END + tags + [UNUSED] * len(padding)),
        "tokenizer.ggml.merges": ("str", [f"{word[:-1]} {word[-1]}" for word in words]),
        "tokenizer.chat_template": ("str", template),
    }


def gyro_keys(tensors: list[Tensor]) -> Metadata:
    rotated = [tensor for tensor in tensors if tensor.kind.startswith("TQ")]
    if not rotated:
        return {}
    widths = sorted({tensor.shape[0] for tensor in rotated})
    signs = generator(0, "signs").choice([-1, 1], sum(widths))
    rotation: Metadata = {
        "version": ("u32", 1),
        "block_size": ("u32", 128),
        "transform": ("str", "normalized-sylvester-walsh-hadamard"),
        "axis": ("str", "input-last-dimension"),
        "sign_mode": ("str", "explicit"),
        "sign_widths": ("i32", widths),
        "sign_values": ("i32", signs.tolist()),
        "weight_names": ("str", [tensor.name for tensor in rotated]),
    }
    keys = {f"prism.hadamard.{key}": value for key, value in rotation.items()}
    return keys | {"agention.trellis.state_bits": ("u32", 15)}


def fp8_file(table: Tensor) -> File:
    keys: Metadata = {
        "strata.ple.format": ("str", "f8_e4m3"),
        "strata.ple.scale": ("f32", WEIGHT / TYPES["I8"].unit),
    }
    return File(keys, [table])


@dataclass
class Pack:
    """A pack, of which `layers` and `experts` may be lowered before asking for its files."""

    name: str
    folder: Path
    table: Table
    model: Table
    layers: int
    experts: int

    @classmethod
    def read(cls, folder: Path, name: str) -> "Pack":
        names = sorted(path.stem for path in (folder / "packs").glob("*.toml"))
        if name not in names:
            raise ValueError(f"expected PACK to be one of {', '.join(names)}; found {name}")
        table = read_table(folder / "packs" / f"{name}.toml")
        model = read_table(folder / "models" / f"{table['model']}.toml")
        experts = model["shapes"]["every"]["ffn_gate_inp"][1]
        return cls(name, folder, table, model, model["layers"], experts)

    @property
    def arch(self) -> str:
        return str(self.table["model"])

    @property
    def width(self) -> int:
        return int(self.model["shapes"]["global"]["token_embd"][0])

    def block(self, block: int | None, types: Table) -> list[Tensor]:
        """Block None is the global tensors. The draft block follows the last layer kept."""
        layer, groups = block, ["every", "attention"]
        if block is None:
            groups = ["global"]
        elif block == self.layers:
            layer, groups = self.model["layers"], [*groups, "draft"]
        elif (block + 1) % ATTENTION_INTERVAL:
            groups = ["every", "delta_net"] + ["ngram"] * (block == NGRAM_LAYER)
        tensors = []
        for group in groups:
            for role, shape in self.model["shapes"].get(group, {}).items():
                by_expert = role.endswith(("_exps", "gate_inp"))
                extents = (*shape[:-1], self.experts if by_expert else shape[-1])
                kind = type_in_layer(types.get(role, "F32"), layer)
                tensors.append(Tensor(block, role, extents, kind))
                if kind == "NVFP4":
                    tensors.append(Tensor(block, f"{role}.scale", extents[-1:], "F32"))
        return sorted(tensors, key=lambda tensor: tensor.name)

    def metadata(self, template: str, with_draft: bool) -> Metadata:
        typed = self.model["metadata"].items()
        keys = {key: (kind, value) for kind, values in typed for key, value in values.items()}
        keys["general.name"] = ("str", f"Stand-in for {self.name}")
        keys[f"{self.arch}.block_count"] = ("u32", self.layers + with_draft)
        keys[f"{self.arch}.expert_count"] = ("u32", self.experts)
        if with_draft:
            keys[f"{self.arch}.nextn_predict_layers"] = ("u32", 1)
        if self.arch == "qwen4exp":
            ratios = ([0, 0, 0, 4] * self.layers)[: self.layers] + [4] * with_draft
            keys["qwen4exp.attention.compress_ratios"] = ("i32", ratios)
        return keys | tokenizer(template)

    def shards(self, tensors: list[Tensor]) -> list[list[Tensor]]:
        starts = self.table.get("shard_starts", [])
        count = self.table.get("table_shard", 1 + len(starts))
        shards: list[list[Tensor]] = [[] for _ in range(count)]
        current = 0
        for tensor in tensors:
            current += tensor.name in starts
            apart = tensor.role == "per_layer_token_embd" and "table_shard" in self.table
            shards[-1 if apart else current].append(tensor)
        return [shard for i, shard in enumerate(shards) if shard or i == 0]

    def sidecar(self, template: str, expert_type: str) -> File:
        types = read_table(self.folder / "models" / f"{self.arch}-draft.toml")["types"]
        types |= {role: expert_type for role in types if role.endswith("_exps")}
        keys = {k: v for k, v in self.metadata(template, True).items() if ".ple." not in k}
        del keys[f"{self.arch}.embedding_length_per_layer_input"]
        keys[f"{self.arch}.nextn_shared_target_tensors"] = ("bool", True)
        return File(keys, self.block(self.layers, types))

    def files(self, template: str, draft_expert_type: str) -> dict[str, File]:
        """By file name, the model's first shard first."""
        draft_inside = self.arch != "qwen4exp"
        blocks = [None, *range(self.layers + draft_inside)]
        tensors = [tensor for block in blocks for tensor in self.block(block, self.table["types"])]
        fp8 = [tensor for tensor in tensors if tensor.kind == "I8"]
        tensors = [tensor for tensor in tensors if tensor not in fp8]
        model_keys = self.metadata(template, draft_inside) | gyro_keys(tensors)
        shards, files = self.shards(tensors), {}
        for i, own in enumerate(shards):
            name, keys = "model.gguf", {} if i else model_keys
            if len(shards) > 1:
                name = f"model-{i + 1:05}-of-{len(shards):05}.gguf"
                keys["split.no"], keys["split.count"] = ("u16", i), ("u16", len(shards))
                keys["split.tensors.count"] = ("i32", len(tensors))
            files[name] = File(keys, own)
        if fp8:
            files["ple-fp8.gguf"] = fp8_file(*fp8)
        if not draft_inside:
            files["mtp.gguf"] = self.sidecar(template, draft_expert_type)
        return files
