"""Random streams. Each is a function of (seed, purpose, position), so none needs saving, and drawing
from one (by evaluating, say) cannot disturb another."""

import zlib

import numpy as np

from tokwm_jax.core.types import Key


def _sequence(seed: int, purpose: str, position: tuple[int, ...]) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *position))


def key(seed: int, purpose: str, *position: int) -> Key:
    """A JAX key, made on the host."""
    return _sequence(seed, purpose, position).generate_state(2, np.uint32)


def generator(seed: int, purpose: str, *position: int) -> np.random.Generator:
    return np.random.default_rng(_sequence(seed, purpose, position))


def draw_key(rng: np.random.Generator) -> Key:
    return rng.integers(2**32, size=2, dtype=np.uint32)


def env_seed(seed: int, purpose: str, *position: int) -> int:
    """EnvPool seeds environment i with `seed + i` in int32. Hashing keeps nearby run seeds apart."""
    return int(key(seed, purpose, *position)[0] >> 2)
