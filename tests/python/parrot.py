r"""Writes a tiny qwen35 model that recites a script, so that tests go through the real engine.

    parrot.write(path, parrot.Script(thinking="Let me see.\n</think>\n\nHello!", plain="Hello!"))

Both layers output zero, so the next token depends only on the current one, greedy or sampled.

A script is a list of pieces, each one token: a special token such as "</think>", any text, or
bytes. A script given as one string is cut roughly where the tokenizer would cut it.

A token has one successor, so a piece that recurs with another continuation gets its second id by
being joined to an ordinary neighbour. A special token that recurs has its real id once, and is
ordinary text elsewhere. "\n" and "\n\n" count as used, but a thinking script may end with "\n\n"
and the whole plain script.

The recited text tokenizes to the same ids, and so hits the prefix cache, if each piece is a special
token or one word and none was joined. All other text costs about one token a byte.

Off the script, the order of choice is CLOSERS, then the rest, then white space.
"""

import math
import re
import struct
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

TEMPLATE = Path(__file__).resolve().parent.parent / "data" / "chat_template.jinja"
USER_DEFINED = b"<tool_call> </tool_call> <tool_response> </tool_response> <think> </think>".split()
SPECIAL = b"<|endoftext|> <|im_start|> <|im_end|> <|image_pad|>".split() + USER_DEFINED
END, START = b"<|im_end|>", {"plain": b"\n\n", "thinking": b"\n"}
# What the template puts after a tag. It applies when the engine, not the script, wrote the tag.
HABITS = {b"<think>": b"\n", b"</think>": b"\n\n", b"<tool_call>": b"\n", END: b"\n"}
# A newline is illegal in a JSON string, so the end of a parameter can rank above the quote.
CLOSERS = [
    END,
    b"\n</parameter>\n",
    b'"',
    b"}",
    b"]",
    b"</function>",
    b"</tool_call>",
    b"<tool_call>",
    b",",
    b":",
    b"1",
]
WORD = re.compile(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|(?:[^\r\n\w]|_)?[^\W\d_]+|\d| ?(?:[^\s\w]|_)+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
HEADS, KV_HEADS, GDN_KEY_HEADS, GDN_VALUE_HEADS = 4, 2, 2, 4

Piece = str | bytes | list[int]
Tensor = tuple[tuple[int, ...], array | None]  # shape, innermost first; values, or None for zeros


@dataclass(frozen=True)
class Script:
    thinking: str | Sequence[Piece] = ()  # after "\n", which ends a prompt with thinking on
    plain: str | Sequence[Piece] = ()  # after "\n\n", which ends one with thinking off
    loop: Sequence[str] = ()  # the scripts that start again for ever, instead of ending the turn
    margin: float = 48.0  # the scripted token's lead in logits
    poison: Piece | None = None  # a piece whose embedding is NaN
    ffn: int = 256  # at 16384 each token reads 100 MB, which is slow enough to interrupt
    template: Path = TEMPLATE


def cut(text: str) -> list[str]:
    """Cut a text into special tokens and words."""
    parts = re.split("(" + "|".join(re.escape(tag.decode()) for tag in SPECIAL) + ")", text)
    return [
        piece for i, part in enumerate(parts) for piece in ([part] if i % 2 else WORD.findall(part))
    ]


def as_bytes(piece: Piece) -> bytes:
    if not piece or isinstance(piece, int):
        raise ValueError(f"expected text or a list of byte values as a piece, found {piece!r}")
    return piece.encode() if isinstance(piece, str) else bytes(piece)


def link(name: str, script: Script, successor: dict[bytes, bytes | None]) -> list[bytes]:
    """Add one script to the table of successors, from its end backwards. Returns its tokens."""
    source = getattr(script, name)
    pieces = [as_bytes(piece) for piece in (cut(source) if isinstance(source, str) else source)]
    # b"" stands for the first token, which is not known yet.
    chain = [b"" if name in script.loop else END]
    while pieces:
        token = pieces.pop()
        while successor.get(token, chain[0]) != chain[0]:
            if len(chain) > 1 and chain[0] not in SPECIAL:
                token += chain.pop(0)
            elif pieces and (pieces[-1] not in SPECIAL or pieces[-1] in successor):
                token = pieces.pop() + token
            else:
                raise ValueError(
                    f"{name}: {token!r} recurs with no ordinary piece beside it; add one"
                )
        successor[token] = chain[0]
        chain.insert(0, token)
    successor[START[name]] = chain[0] or END
    successor.update({token: chain[0] for token, after in successor.items() if after == b""})
    return chain[:-1]


def learn_merges(tokens: Sequence[bytes]) -> list[tuple[bytes, bytes]]:
    """Merges that make each one-word token whole. A new one ranks last, so it spoils no other."""
    rank: dict[tuple[bytes, bytes], int] = {}
    for token in tokens:
        parts = (
            [bytes([b]) for b in token] if WORD.fullmatch(token.decode(errors="replace")) else []
        )
        while len(parts) > 1:
            i = min(
                range(len(parts) - 1), key=lambda j: rank.get((parts[j], parts[j + 1]), math.inf)
            )
            rank.setdefault((parts[i], parts[i + 1]), len(rank))
            parts[i : i + 2] = [parts[i] + parts[i + 1]]
    return list(rank)


def spell(token: bytes) -> str:
    """A token in the GPT-2 alphabet, in which visible ASCII stands for itself."""
    hidden = [*range(33), *range(127, 161), 173]
    return "".join(chr(256 + hidden.index(b) if b in hidden else b) for b in token)


def make_tensors(
    vocab: list[bytes], successor: dict[bytes, bytes | None], script: Script
) -> dict[str, Tensor]:
    """Each token with a successor owns one axis of the embedding, and the rest share axis 0."""
    axis = {token: i + 1 for i, token in enumerate(successor)}
    if len(axis) >= 512:
        raise ValueError(
            f"expected at most 511 distinct tokens, found {len(axis)}: use longer pieces"
        )
    dim, row = 256 if len(axis) < 256 else 512, {token: i for i, token in enumerate(vocab)}
    embedding, output = array("f", bytes(4 * dim * len(vocab))), array("f")
    for token in vocab:
        embedding[row[token] * dim + axis.get(token, 0)] = math.sqrt(dim)
        score = (
            1 - CLOSERS.index(token) / 16 if token in CLOSERS else -0.25 if token.isspace() else 0
        )
        output += array("f", [score * script.margin]) * dim
    output[row[END] * dim] = 2 * script.margin
    for token, after in successor.items():
        output[row[after] * dim + axis[token]] = 2 * script.margin
    if script.poison:
        embedding[row[as_bytes(script.poison)] * dim] = math.nan

    def full(length: int, value: float = 1.0) -> Tensor:
        return (length,), array("f", [value]) * length

    inner = 128 * GDN_VALUE_HEADS
    mixed = 2 * 128 * GDN_KEY_HEADS + inner
    zeros = {
        "0.attn_qkv": (dim, mixed),
        "0.attn_gate": (dim, inner),
        "0.ssm_conv1d": (4, mixed),
        "0.ssm_alpha": (dim, GDN_VALUE_HEADS),
        "0.ssm_beta": (dim, GDN_VALUE_HEADS),
        "0.ssm_out": (inner, dim),
        "1.attn_q": (dim, 512 * HEADS),
        "1.attn_k": (dim, 256 * KV_HEADS),
        "1.attn_v": (dim, 256 * KV_HEADS),
        "1.attn_output": (256 * HEADS, dim),
    }
    norms = {"0.ssm_norm": 128, "1.attn_q_norm": 256, "1.attn_k_norm": 256}
    for layer in range(2):
        zeros |= {
            f"{layer}.ffn_gate": (dim, script.ffn),
            f"{layer}.ffn_up": (dim, script.ffn),
            f"{layer}.ffn_down": (script.ffn, dim),
        }
        norms |= {f"{layer}.attn_norm": dim, f"{layer}.post_attention_norm": dim}
    return {
        "token_embd.weight": ((dim, len(vocab)), embedding),
        "output.weight": ((dim, len(vocab)), output),
        "output_norm.weight": full(dim, dim**-0.5),
        "blk.0.ssm_a": full(GDN_VALUE_HEADS, -1.0),
        "blk.0.ssm_dt.bias": full(GDN_VALUE_HEADS, 0.0),
        **{f"blk.{name}.weight": full(length) for name, length in norms.items()},
        **{f"blk.{name}.weight": (shape, None) for name, shape in zeros.items()},
    }


def make_metadata(
    vocab: list[bytes], merges: list[tuple[bytes, bytes]], dim: int, script: Script
) -> dict[str, object]:
    model = {
        "block_count": 2,
        "full_attention_interval": 2,
        "context_length": 262144,
        "embedding_length": dim,
        "feed_forward_length": script.ffn,
        "attention.head_count": HEADS,
        "attention.head_count_kv": KV_HEADS,
        "attention.key_length": 256,
        "attention.value_length": 256,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.dimension_sections": [11, 11, 10, 0],
        "rope.freq_base": 1e7,
        "rope.dimension_count": 64,
        "ssm.conv_kernel": 4,
        "ssm.state_size": 128,
        "ssm.group_count": GDN_KEY_HEADS,
        "ssm.time_step_rank": GDN_VALUE_HEADS,
        "ssm.inner_size": 128 * GDN_VALUE_HEADS,
    }
    tokenizer = {
        "model": "gpt2",
        "pre": "qwen35",
        "tokens": [spell(token) for token in vocab],
        "token_type": [4 if t in USER_DEFINED else 3 if t in SPECIAL else 1 for t in vocab],
        "merges": [f"{spell(left)} {spell(right)}" for left, right in merges],
        "eos_token_id": vocab.index(END),
        "bos_token_id": vocab.index(SPECIAL[0]),
        "padding_token_id": vocab.index(SPECIAL[0]),
        "add_bos_token": False,
    }
    return {
        "general.architecture": "qwen35",
        "general.type": "model",
        "general.name": "parrot",
        "general.file_type": 0,
        **{f"qwen35.{key}": value for key, value in model.items()},
        **{f"tokenizer.ggml.{key}": value for key, value in tokenizer.items()},
        "tokenizer.chat_template": script.template.read_text(encoding="utf-8"),
    }


def encode(value: object, in_list: bool = False) -> tuple[int, bytes]:
    """The GGUF type and bytes of a value. An int is uint32 alone and int32 in a list."""
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, list):
        items = [encode(item, True) for item in value]
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(data for _, data in items)
    kind, layout = {bool: (7, "<?"), float: (6, "<f"), int: (5, "<i") if in_list else (4, "<I")}[
        type(value)
    ]
    return kind, struct.pack(layout, value)


def write_gguf(path: Path | str, metadata: dict[str, object], tensors: dict[str, Tensor]) -> None:
    head, offsets = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata)), [0]
    for key, value in metadata.items():
        kind, data = encode(value)
        head += encode(key)[1] + struct.pack("<I", kind) + data
    for name, (shape, _) in tensors.items():
        head += encode(name)[1] + struct.pack(
            f"<I{len(shape)}QIQ", len(shape), *shape, 0, offsets[-1]
        )
        offsets.append(offsets[-1] + math.ceil(math.prod(shape) / 8) * 32)
    head += bytes(-len(head) % 32)
    with Path(path).open("wb") as file:
        file.write(head)
        file.truncate(len(head) + offsets[-1])  # zero tensors stay holes in the file
        for offset, (_, values) in zip(offsets[:-1], tensors.values(), strict=True):
            file.seek(len(head) + offset)
            file.write(values or b"")


def write(path: Path | str, script: Script) -> dict[str, list[bytes]]:
    """Write the model. Returns the tokens of the "plain" and "thinking" scripts."""
    if not isinstance(script.loop, Sequence) or not set(script.loop) <= set(START):
        raise ValueError(
            f"loop: expected a list of names out of {list(START)}, found {script.loop!r}"
        )
    successor: dict[bytes, bytes | None] = dict.fromkeys(START.values())
    recited = {name: link(name, script, successor) for name in START}
    ordinary = [token for token in successor if token not in SPECIAL]
    merges = learn_merges(ordinary)
    vocab = (
        [bytes([b]) for b in range(256)]
        + [left + right for left, right in merges]
        + ordinary
        + CLOSERS
    )
    vocab = [token for token in dict.fromkeys(vocab) if token not in SPECIAL]
    vocab += [b"[spare %d]" % i for i in range(-(len(vocab) + len(SPECIAL)) % 64)] + SPECIAL
    if script.poison and as_bytes(script.poison) not in vocab:
        raise ValueError(
            f"poison: expected a token of a script or one byte, found {script.poison!r}"
        )
    tensors = make_tensors(vocab, HABITS | successor, script)
    write_gguf(
        path, make_metadata(vocab, merges, tensors["output_norm.weight"][0][0], script), tensors
    )
    return recited
