"""Fills tensors. Whatever has no part in the script is copied from a pool of random blocks."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from blocks import TYPES, Array, Generator, encode, fill_signs, generator, random_blocks
from container import Tensor
from script import DRAFT, DRAFT_STEP, GROUP, MEMBER, NOISE, PROCESSES, SCRATCH, Script

EMBEDDING, HEAD, WEIGHT = 32.0, 1 / 8, 1 / 32  # magnitudes of entries; WEIGHT is all others'
SLOT = 16  # dimensions of SCRATCH that each layer's mixer (delta net or attention) writes
SLOT_GAIN = 3.0  # what it writes there, in units of EMBEDDING
MIXER_SHARE = 0.155  # of the router logits' variance, beside the shares of PROCESSES
ROUTER_GAIN = 1.24
NORM_SPREAD = 0.37  # the norm weights before a router are within this of 1
MIXER_RMS = {  # the measured input of these matrices
    "qwen4exp": {"ssm_out": 0.254, "attn_output": 0.21},
    "qwen35moe": {"ssm_out": 0.214, "attn_output": 0.21},
}
POOL, CHUNK = 40 << 20, 8 << 20  # bytes in a pool, and bytes copied from one place in it


def make_pool(seed: int, kind: str) -> Array:
    return random_blocks(kind, POOL, WEIGHT, generator(seed, kind))


def slot_of(depth: int) -> slice:
    return slice(SCRATCH.start + depth * SLOT, SCRATCH.start + (depth + 1) * SLOT)


@dataclass(frozen=True)
class Weights:
    arch: str
    width: int
    layers: int
    seed: int
    script: Script
    pools: dict[str, Array]

    def residual_rms(self, mixers: int) -> float:
        return math.sqrt(1 + mixers * SLOT * SLOT_GAIN**2 / self.width)

    def router(self, experts: int, depth: int, rng: Generator) -> Array:
        w = rng.normal(0, 1e-3, (experts, self.width))
        early = 0.8 + 1.2 * math.exp(-depth / 8)  # the first layers have less locality
        parts = [(self.script.parts[name], p.share, p.spread) for name, p in PROCESSES.items()]
        parts.append((slot_of(depth), MIXER_SHARE * early / (1 + SLOT_GAIN**2), 0))
        for part, share, spread in parts:
            rows = rng.standard_normal(w[:, part].shape)
            rows /= np.linalg.norm(rows, axis=1, keepdims=True)
            w[:, part] = rows * rng.lognormal(-(spread**2), spread, (experts, 1)) * math.sqrt(share)
        norm_rms = 0.5 * math.sqrt(1 + NORM_SPREAD**2 / 3)
        return w * ROUTER_GAIN * self.residual_rms(depth + 1) / norm_rms

    def norm(self, t: Tensor, rest: Array | float, *parts: tuple[slice, float]) -> Array:
        """The weight with which a branch sees these gains. A hyper-connection halves its input."""
        w = np.full(self.width, rest, float)
        for part, gain in parts:
            w[part] = gain
        return np.resize(2 * w if self.arch == "qwen4exp" else w, t.shape)

    def values(self, t: Tensor, depth: int, rng: Generator) -> Array | None:
        match t.role:
            case "ffn_gate_inp":
                return self.router(t.shape[1], depth, rng)
            case "hc_attn_norm" | "attn_norm":
                return self.norm(t, 0.03, (NOISE, 2.2 * self.residual_rms(depth)))
            case "hc_ffn_norm" | "post_attention_norm":
                return self.norm(t, 0.5 + 0.5 * NORM_SPREAD * rng.uniform(-1, 1, self.width))
            case "output_hc_norm" | "output_norm":  # the successor's logit leads by about 20
                unit = self.residual_rms(self.layers) / HEAD
                return self.norm(t, 0.03, (GROUP, 0.11 * unit), (MEMBER, 0.2 * unit))
            case "nextn.hc_head_norm" | "nextn.shared_head_norm":
                unit = self.residual_rms(1) / HEAD
                return self.norm(t, 0.01, (GROUP, 0.11 * unit), (MEMBER, DRAFT_STEP / 4 * unit))
            case "nextn.eh_proj":  # passes the embedding on, with DRAFT in the place of MEMBER
                w = rng.uniform(-0.015, 0.015, t.shape[::-1])
                w[np.arange(self.width), np.r_[GROUP, DRAFT, DRAFT.start : self.width]] = EMBEDDING
                return w
            case "attn_q_norm" | "attn_k_norm":  # sharp attention does not fade in a long context
                return rng.uniform(1.9, 2.1, t.shape)
            case "ssm_conv1d":  # small query and key taps keep silu near linear, with no offset
                w = rng.normal(0, 1, t.shape[::-1])
                w[:4096] *= 0.15
                return w
            case "ffn_gate_exps.scale" | "ffn_up_exps.scale" | "ffn_down_exps.scale":
                return rng.uniform(0.8, 1.2, t.shape) * WEIGHT / TYPES["NVFP4"].unit
            case "ssm_a":
                return -np.exp(rng.uniform(-3, 1, t.shape))
            case "ssm_norm":
                return 0.5 * rng.uniform(0.98, 1.02, t.shape)
        return rng.uniform(0.98, 1.02, t.shape) if "norm" in t.role else None

    def tile(self, kind: str, out: Array, rng: Generator) -> None:
        pool, block = self.pools[kind], TYPES[kind].size
        step = CHUNK // block * block
        for at in range(0, len(out), step):
            piece = out[at : at + step]
            piece[:] = pool[rng.integers((len(pool) - len(piece)) // block) * block :][: len(piece)]

    def fill(self, t: Tensor, out: Array) -> None:
        depth = (t.block or 0) % self.layers  # the draft layer starts as layer 0 does
        rng = generator(self.seed, t.name)
        if (values := self.values(t, depth, rng)) is not None:
            out[:] = encode(t.kind, values)
            return
        self.tile(t.kind, out, rng)
        if t.role in MIXER_RMS[self.arch]:
            rows = out.reshape(self.width, -1)[slot_of(depth)].ravel()
            rms = SLOT_GAIN * EMBEDDING / math.sqrt(t.shape[0]) / MIXER_RMS[self.arch][t.role]
            rows[:] = random_blocks(t.kind, len(rows), rms, rng)

    def jobs(self, t: Tensor, out: Array) -> list[Callable[[], None]]:
        """Together they fill `out`, in any order and on any threads."""
        if t.role in ("token_embd", "output"):
            script = self.script
            signs, a = (script.head, HEAD) if t.role == "output" else (script.embedding, EMBEDDING)
            parts = zip(np.split(out, 64), np.split(signs, 64), strict=True)
            return [partial(fill_signs, t.kind, rows, bits, a) for rows, bits in parts]
        if t.role == "per_layer_token_embd":
            return [
                partial(self.tile, t.kind, part, generator(self.seed, f"table {i}"))
                for i, part in enumerate(np.split(out, 128))
            ]
        return [partial(self.fill, t, out)]
