"""What the networks for tracks are given of a frame. As on a grid, each sprite carries its own past."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.models.tracks.moves import STRIDE
from tokwm_jax.nets.conditioner import Film
from tokwm_jax.nets.transformer import episode_ages
from tokwm_jax.tokenizers.tracks import ABSENT, CODES, SIDE, places

WAVES = 20


class Trail(NamedTuple):
    film: Film
    look: Array  # [B, T, sprites, F]
    room: Array  # one-hot, [B, T, V]
    last: Array  # [B, T, sprites, 2]


def waves() -> np.ndarray:
    """For each pixel, the cosines and sines of waves in four directions, from twice the frame to 6 pixels."""
    angles = np.resize([0, 2, 1, 3], WAVES) * np.pi / 4
    rates = 2 * np.pi / np.geomspace(2 * SIDE, 6, WAVES) * np.stack([np.cos(angles), np.sin(angles)])
    phases = np.indices((SIDE, SIDE)).reshape(2, -1).T @ rates
    return np.concatenate([np.cos(phases), np.sin(phases)], 1).astype(np.float32)


def trail(film: Film, tokens: Array, first: Array, lead_in: int, history: int) -> Trail:
    """For all but the first `lead_in` frames: where each sprite was last seen in `history` frames, since
    many flicker; its steps since; and where the others lie from it."""
    found, age = places(tokens.astype(jnp.int32)), episode_ages(first)[:, lead_in:, None, None]
    last, seen, steps = jnp.zeros_like(found[:, lead_in:]), jnp.zeros((), bool), []
    for ago in reversed(range(history)):
        place = found[:, lead_in - ago : found.shape[1] - ago]
        shown = (place != ABSENT).all(-1, keepdims=True) & (ago <= age)
        step = jnp.where(shown & seen, jnp.clip(place - last, -STRIDE, STRIDE), 0)
        steps += [step / 2, jnp.where(shown, (step != 0).any(-1, keepdims=True), -1.0)]
        last, seen = jnp.where(shown, place, last), seen | shown

    cos, sin = jnp.split(seen * jnp.asarray(waves())[last[..., 0] * SIDE + last[..., 1]], 2, -1)
    other_cos, other_sin = ((x.sum(-2, keepdims=True) - x) / 3 for x in (cos, sin))
    others = [cos * other_cos + sin * other_sin, cos * other_sin - sin * other_cos]
    look = jnp.concatenate([cos, sin, *others, *steps[1:]], -1)
    return Trail(film, look, jax.nn.one_hot(tokens[:, lead_in:, 0], CODES), last)
