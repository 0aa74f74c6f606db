"""Makes the bytes of each weight type: from values, from signs, or at random."""

import zlib
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Generator = np.random.Generator


class Type(NamedTuple):
    id: int
    weights: int  # in a block
    size: int  # of a block
    scale_at: int = 0  # the offset of the float16 scale d
    unit: float = 0  # the RMS of a block from `random_blocks`, divided by d


TYPES = {
    "F32": Type(0, 1, 4),
    "F16": Type(1, 1, 2),
    "BF16": Type(30, 1, 2),
    "Q2_0": Type(42, 64, 18, 0, 1.225),
    "Q4_0": Type(2, 32, 18, 0, 4.64),
    "Q5_0": Type(6, 32, 22, 0, 9.25),
    "Q5_1": Type(7, 32, 24, 0, 9.23),
    "Q8_0": Type(8, 32, 34, 0, 73.5),
    "Q3_K": Type(11, 256, 110, 108, 43.3),
    "Q4_K": Type(12, 256, 144, 0, 54.1),
    "Q5_K": Type(13, 256, 176, 0, 108),
    "Q6_K": Type(14, 256, 210, 208, 217),
    "IQ1_M": Type(29, 256, 56, 0, 7.2),
    "IQ2_XXS": Type(16, 256, 66, 0, 53),
    "IQ2_XS": Type(17, 256, 74, 0, 56),
    "IQ2_S": Type(22, 256, 82, 0, 56),
    "IQ3_XXS": Type(18, 256, 98, 0, 142),
    "IQ3_S": Type(21, 256, 110, 0, 140),
    "IQ4_NL": Type(20, 32, 18, 0, 67.5),
    "IQ4_XS": Type(23, 256, 136, 0, 379),
    "NVFP4": Type(40, 64, 36, 0, 4.3),  # d is the expert's own scale
    "TQK6": Type(145, 128, 26, 0, 1.07),
    "TQK7": Type(146, 128, 30, 0, 1.07),
    "I8": Type(24, 1, 1, 0, 90),  # FP8 numbers; d is a key of their file
}
OFF_CENTRE = ("Q2_0", "Q4_0", "Q5_0", "Q3_K", "Q6_K", "IQ4_NL", "IQ4_XS")  # codes' mean is not 0

pack = partial(np.packbits, axis=-1, bitorder="little")


def generator(seed: int, purpose: str) -> Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])


def random_bytes(rng: Generator, rows: int, width: int) -> Array:
    words = rng.bit_generator.random_raw(rows * width // 8 + 1)
    return words.view(np.uint8)[: rows * width].reshape(rows, width)


def half(x: Array | float) -> Array:
    """A row of two bytes for each value."""
    return np.asarray(x, "<f2").reshape(-1, 1).view(np.uint8)


def encode(kind: str, values: Array) -> Array:
    """The bytes of arbitrary values, as F32, F16, BF16 or Q8_0."""
    x: Array = np.ascontiguousarray(values, "<f4").ravel()
    if kind == "Q8_0":
        groups = x.reshape(-1, 32)
        d = np.abs(groups).max(1, keepdims=True) / 127
        return np.hstack([half(d), np.rint(groups / d).astype(np.int8).view(np.uint8)]).ravel()
    if kind == "BF16":
        x = (x.view("<u4") + 0x8000) >> 16
    return x.astype({"F32": "<f4", "F16": "<f2", "BF16": "<u2"}[kind]).view(np.uint8)


def fill_signs(kind: str, out: Array, packed: Array, a: float) -> None:
    """Blocks whose weights are +a where a bit is set, and -a elsewhere."""
    bits: Array = np.unpackbits(packed, bitorder="little").reshape(-1, TYPES[kind].weights)
    parts: list[Array | list[int]]
    if kind == "Q8_0":
        parts = [half(a / 85), bits * np.uint8(170) - np.uint8(85)]
    elif kind == "Q3_K":  # codes 2 and -2, sub-scales -32
        parts = [pack(bits.reshape(-1, 8, 32), axis=1), [0xAA] * 64, [0] * 12, half(-a / 64)]
    elif kind == "Q5_K":  # codes 24 and 8, sub-scales and minima 1
        high = pack(bits.reshape(-1, 8, 32), axis=1)
        parts = [half(a / 8), half(2 * a), [1] * 8, [0x11] * 4, high, [0x88] * 128]
    elif kind == "Q6_K":  # codes 24 and -24, sub-scales 1
        high = pack(bits.reshape(-1, 2, 4, 32).repeat(2, 2), axis=2)
        parts = [[0x88] * 128, high, [1] * 16, half(a / 24)]
    elif kind == "IQ3_S":  # grid point 0, which is all ones
        parts = [half(a), [0] * 72, pack(1 - bits), [0] * 4]
    elif kind == "IQ4_XS":  # levels 69 and -65, sub-scales 1
        codes = (3 + 10 * bits).reshape(-1, 8, 2, 16)
        parts = [half(a / 67), [0xAA] * 2, [0x11] * 4, codes[:, :, 0] | codes[:, :, 1] << 4]
    else:
        raise ValueError(f"an embedding or head cannot be of type {kind}")
    columns = [
        np.array([p], np.uint8) if isinstance(p, list) else p.reshape(len(p), -1) for p in parts
    ]
    out[:] = np.hstack([np.broadcast_to(c, (len(bits), c.shape[1])) for c in columns]).ravel()


def random_blocks(kind: str, size: int, rms: float, rng: Generator) -> Array:
    """Blocks of random codes with mean 0. Sub-scales are small, so that d is never subnormal."""
    layout = TYPES[kind]
    if kind == "I8":  # without the two NaNs
        return random_bytes(rng, 1, size).ravel() & 0xFE
    if layout.weights == 1:
        return encode(kind, rms * rng.standard_normal(size // layout.size, np.float32))
    b = random_bytes(rng, size // layout.size, layout.size)
    if kind == "NVFP4":  # scales from 1 to 2
        b[:, :4] = b[:, :4] & 7 | 0x38
        return b.ravel()
    d = rng.uniform(0.8, 1.2, len(b)) * rms / layout.unit
    if kind in OFF_CENTRE:
        d *= rng.choice([-1, 1], len(b))
    if kind == "IQ1_M":  # d is spread over the top nibbles of the four scale words
        nibbles = half(d).view("<u2") >> np.array([0, 4, 8, 12], np.uint16) & 15
        b[:, 49::2] = b[:, 49::2] & 15 | nibbles << 4
        return b.ravel()
    if kind in ("Q4_K", "Q5_K"):  # each minimum equals its sub-scale
        b[:, 2:4] = half(d * (7.5 if kind == "Q4_K" else 15.5))
        b[:, 4:8] = b[:, 8:12] = b[:, 4:8] & 7 | 8
        b[:, 12:16] = (b[:, 12:16] & 7 | 8) * 0x11
    elif kind == "Q5_1":
        b[:, 2:4] = half(-15.5 * d)
    elif kind == "Q6_K":
        b[:, 192:208] = b[:, 192:208] & 7 | 8
    elif kind == "IQ4_XS":
        b[:, 2:4], b[:, 4:8] = 0xAA, b[:, 4:8] & 0x33 | 0x44
    elif kind == "Q8_0":  # encoders never emit -128
        b[b == 0x80] = 0
    b[:, layout.scale_at : layout.scale_at + 2] = half(d)
    return b.ravel()
