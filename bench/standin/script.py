"""The text that a stand-in generates, and the embedding and head rows that encode it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from blocks import Array, Generator, generator, pack, random_bytes

VOCABULARY, WORDS_END, COMMON_END = 248320, 248044, 49152
DOCUMENT, SUBJECTS, CHAIN, EXPECTED = 1024, 8, 24576, 2048
PROMPTS = (64, 512, 4096, 32768, 131072)
CHAIN_TAIL = 4096  # a prompt is filler, and then at most this many tokens of the chain

# The parts of an embedding row. The dimensions after SCRATCH are divided evenly among PROCESSES.
GROUP = slice(0, 256)
MEMBER = slice(256, 384)
DRAFT = slice(384, 512)
NOISE = slice(512, 640)
SCRATCH = slice(640, 1408)
FIELD = 32  # dimensions of MEMBER or DRAFT for each of a group's four tokens
DRAFT_STEP = 0.25  # lead of the drafted token's logit for each positive dimension of its field


class Process(NamedTuple):
    """One of the things that routing depends on."""

    share: float  # of the router logits' variance
    lifetime: float  # in tokens
    spread: float  # log-normal, of its strength among the experts


PROCESSES = {
    "constant": Process(0.01, 0, 0.3),
    "subject": Process(0.25, 0, 0.3),
    "slow": Process(0.2, 150, 0.3),
    "fast": Process(0.365, 2.5, 0),
}


def fields(member: Array, level: Array | int) -> Array:
    """Packed signs that are positive in the first `level` dimensions of each member's field."""
    start = (FIELD * member).astype(np.uint8)[:, None]
    return pack(np.arange(4 * FIELD, dtype=np.uint8) - start < level)


class Script:
    """A loop of distinct tokens (the chain), a decoy for each, and filler for long prompts."""

    def __init__(self, width: int, seed: int, accept: float) -> None:
        rng, each = generator(seed, "script"), (width - SCRATCH.stop) // len(PROCESSES)
        starts = {name: SCRATCH.stop + i * each for i, name in enumerate(PROCESSES)}
        self.parts = {name: slice(at, at + each) for name, at in starts.items()}
        common = rng.permutation(np.arange(256, COMMON_END))
        rare = rng.permutation(np.arange(COMMON_END, WORDS_END))
        n_rare, n_filler = CHAIN * 3 // 100, sum(max(0, n - CHAIN_TAIL) for n in PROMPTS)
        self.chain = rng.permutation(np.r_[common[CHAIN : 2 * CHAIN - n_rare], rare[:n_rare]])
        self.decoys, self.filler = common[:CHAIN], rare[n_rare : n_rare + n_filler]
        self.embedding = random_bytes(rng, VOCABULARY, width // 8)  # packed signs
        self.head = random_bytes(rng, VOCABULARY, width // 8)
        self.set_routing(np.r_[self.chain, self.filler], rng)
        self.set_successors(accept, rng)

    def set_routing(self, text: Array, rng: Generator) -> None:
        signs = {
            name: self.embedding[:, p.start // 8 : p.stop // 8] for name, p in self.parts.items()
        }
        constant, subject = signs["constant"], signs["subject"]
        constant[:] = constant[0]
        subject[text] = subject[np.arange(len(text)) // DOCUMENT % SUBJECTS]
        subject[self.decoys] = subject[self.chain]
        for name in "slow", "fast":  # Markov chains that restart with every document
            state, change = signs[name], -math.expm1(-1 / PROCESSES[name].lifetime)
            rate = np.where(np.arange(len(text)) % DOCUMENT, change, 1)[:, None] / 2
            steps, side_steps = (
                pack(rng.random((n, 8 * state.shape[1]), np.float32) < rate[:n])
                for n in (len(text), CHAIN)
            )
            state[text] = np.bitwise_xor.accumulate(steps)
            state[self.decoys] = state[np.roll(self.chain, 1)] ^ side_steps

    def set_successors(self, accept: float, rng: Generator) -> None:
        # A group is two chain tokens half a lap apart and their decoys, or four tokens that are
        # never generated.
        pairs = np.stack([self.chain, self.decoys], 1).reshape(2, -1, 2).swapaxes(0, 1).ravel()
        others = np.setdiff1d(np.arange(VOCABULARY), pairs)
        group, member = np.divmod(np.argsort(np.r_[pairs, others]), 4)
        group_signs = random_bytes(rng, VOCABULARY // 4, GROUP.stop // 8)
        identity = np.hstack([group_signs[group], fields(member, FIELD)])

        position = rng.integers(CHAIN, size=VOCABULARY)  # of each token's successor
        position[self.chain] = position[self.decoys] = np.roll(np.arange(CHAIN), -1)
        chance = rng.beta(1.6 * accept + 1e-9, 1.6 * (1 - accept) + 1e-9, VOCABULARY)
        right = rng.random(VOCABULARY) < chance
        right[self.decoys] = False
        draft = np.where(right, self.chain[position], self.decoys[position])
        # With this lead over three rivals, the draft's probability is its chance of being right.
        lead = np.log((3 * chance + 1e-9) / (1 - chance + 1e-9))
        proposal = fields(member[draft], np.rint(lead / DRAFT_STEP).clip(2, FIELD)[:, None])
        self.head[:, : MEMBER.stop // 8] = identity
        self.embedding[:, : DRAFT.stop // 8] = np.hstack([identity[self.chain[position]], proposal])

    def files(self) -> Iterator[tuple[str, Array]]:
        """Every prompt ends in the middle of a document, and no two share filler."""
        yield "chain", self.chain
        cases = [(str(length), length, 5 * i) for i, length in enumerate(PROMPTS)]
        cases += [(f"stream{i}", 1024, 3 * i) for i in range(SUBJECTS)]
        filler = self.filler
        for name, length, document in cases:
            lap = np.roll(self.chain, -document * DOCUMENT - DOCUMENT // 2)
            tail = min(length, CHAIN_TAIL)
            lead, filler = np.split(filler, [length - tail])
            yield f"prompt-{name}", np.r_[lead, lap[-tail:]]
            yield f"expect-{name}", lap[:EXPECTED]
