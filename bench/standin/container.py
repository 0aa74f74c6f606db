"""The header of a GGUF file."""

import math
import struct
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from blocks import TYPES

Metadata = dict[str, tuple[str, Any]]  # key -> (type, value); a list is an array of that type

ALIGNMENT, STRING, ARRAY = 32, 8, 9
NUMBER_TYPES = {
    "u16": (2, "<u2"),
    "u32": (4, "<u4"),
    "i32": (5, "<i4"),
    "f32": (6, "<f4"),
    "bool": (7, "?"),
    "u64": (10, "<u8"),
}


class Tensor(NamedTuple):
    block: int | None
    role: str
    shape: tuple[int, ...]
    kind: str

    @property
    def name(self) -> str:
        prefix = "" if self.block is None else f"blk.{self.block}."
        whole = self.role.endswith(("ssm_a", ".bias", ".scale"))
        return prefix + self.role + ("" if whole else ".weight")

    @property
    def size(self) -> int:
        return math.prod(self.shape) // TYPES[self.kind].weights * TYPES[self.kind].size


class File(NamedTuple):
    metadata: Metadata
    tensors: list[Tensor]


def text(string: str) -> bytes:
    return struct.pack("<Q", len(string.encode())) + string.encode()


def header(file: File) -> tuple[bytes, list[int]]:
    """The padded header, and the file offset of every tensor and of the end."""
    out = [b"GGUF", struct.pack("<IQQ", 3, len(file.tensors), len(file.metadata))]
    for key, (kind, value) in file.metadata.items():
        code, dtype = (STRING, "") if kind == "str" else NUMBER_TYPES[kind]
        many = isinstance(value, list)
        out.append(text(key))
        out.append(
            struct.pack("<IIQ", ARRAY, code, len(value)) if many else struct.pack("<I", code)
        )
        out += (
            [np.array(value, dtype).tobytes()] if dtype else map(text, value if many else [value])
        )
    offsets = list(accumulate((t.size + -t.size % ALIGNMENT for t in file.tensors), initial=0))
    for t, offset in zip(file.tensors, offsets, strict=False):
        rank = len(t.shape)
        out += [text(t.name), struct.pack(f"<I{rank}QIQ", rank, *t.shape, TYPES[t.kind].id, offset)]
    head = b"".join(out)
    head += bytes(-len(head) % ALIGNMENT)
    return head, [len(head) + offset for offset in offsets]
