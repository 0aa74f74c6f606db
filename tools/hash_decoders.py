#!/usr/bin/env python3
"""Record how an outside decoder, the Python package gguf, reads random blocks of each weight type.

Writes a SHA-256 for each type to tests/data/decoder_hashes.txt. tests/formats/weights_test.cpp
makes the same blocks, and expects the same hashes from Lode's decoders.
"""

import hashlib
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

OUT = Path(__file__).resolve().parents[1] / "tests/data/decoder_hashes.txt"
WEIGHTS = 1 << 18  # enough to reach every entry of every codebook
TYPES = """
F32 F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K
IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S IQ4_NL IQ4_XS
""".split()


def random_bytes(seed: int, count: int) -> NDArray[Any]:
    """The low byte of each draw of SplitMix64, as `Random::bytes` in tests/support gives them."""
    z: NDArray[Any] = seed + np.arange(1, count + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    return np.asarray(z ^ z >> 31).astype(np.uint8)


def decoded_hash(name: str) -> str:
    kind = gguf.GGMLQuantizationType[name]
    block_weights, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = random_bytes(kind.value, WEIGHTS // block_weights * block_bytes)
    # Decoders may differ in the sign of a zero, and where a scale is not finite.
    with np.errstate(all="ignore"):
        values = gguf.quants.dequantize(blocks, kind)
        values = np.where(np.isfinite(values), values + 0, np.inf)
    return hashlib.sha256(values.astype("<f4").tobytes()).hexdigest()


if __name__ == "__main__":
    OUT.write_text("".join(f"{name} {decoded_hash(name)}\n" for name in TYPES))
