"""What both networks are given of a frame: the few objects that matter now, and how they lie.

A frame may hold dozens of objects, of which most stand still far from anything. Reading only the active ones
makes a crowded game cost what an empty one does.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.models.objects import scenery
from tokwm_jax.models.objects.courses import courses
from tokwm_jax.models.objects.looks import Looks
from tokwm_jax.nets.conditioner import Film
from tokwm_jax.nets.layers import squash
from tokwm_jax.tokenizers.objects import layout
from tokwm_jax.tokenizers.objects.layout import HEIGHT, SLOTS, Objects, Scene

PERIODS = (420, 160, 64, 32, 16, 8, 4)  # in pixels, of the waves that tell a place
RELATIONS = 16


class Sight(NamedTuple):
    """[B, T, active] unless marked. The first active object is the player."""

    film: Film
    looks: Looks
    scene: Scene
    strips: Array  # the scenery, `doubled`
    slots: Array
    objects: Objects
    look: Array  # [B, T, active, features]
    own: Array  # the same: how it has moved, how the player lies from it, and its course
    target: Array  # [B, T, active, RELATIONS]: see `relate`
    source: Array


def waves(y: Array, x: Array) -> Array:
    """[..., 4 x periods]."""
    angles = 2 * np.pi * np.arange(HEIGHT)[:, None] / PERIODS
    table = jnp.asarray(np.concatenate([np.sin(angles), np.cos(angles)], 1), jnp.float32)
    return table[jnp.stack([y, x], -1)].reshape(*y.shape, 4 * len(PERIODS))


def _relations() -> tuple[np.ndarray, np.ndarray]:
    """Two matrices, from place, move and half the size, each down and across."""
    place = [1 / 2, 1 / 8, 1 / 32, 1 / 2, 1 / 2, 1 / 3, 1 / 12, 0]
    move = [0, 0, 0, 0, 0, 1 / 3, 1 / 4, 1 / 3]
    size = np.array([0, 0, 0, 1 / 2, -1 / 2, 0, 0, 0])  # the sizes add up, where all else is a difference
    target, source = (np.kron([place, move, sign * size], np.eye(2)) for sign in (1, -1))
    return target.astype(np.float32), source.astype(np.float32)


def relate(target: Array, source: Array) -> Array:
    """How one object lies from another, down and across: at three scales, by the gap between their edges on
    either side, as they will lie in one step and in three, and by their relative move.

    It is linear before it is squashed, so attention can average targets first.
    """
    return squash(target - source)


def distances(objects: Objects) -> Array:
    """In pixels down and across together, [..., objects, objects]."""
    y, x = objects.y, objects.x
    return abs(y[..., None] - y[..., None, :]) + abs(x[..., None] - x[..., None, :])


def urgency(objects: Objects) -> Array:
    """For each slot, lowest first: what is quick, new or just gone, and then what lies near such a thing."""
    objects = Objects(*(field.astype(jnp.int16) for field in objects))
    y, x = objects.y, objects.x
    speed = jnp.maximum(abs(objects.dy) + abs(objects.dx), abs(objects.dy2) + abs(objects.dx2))
    lively = (objects.look > 0) & ((speed >= 3) | (objects.age < 2) | (objects.unseen > 0))
    from_player = abs(y - y[..., :1]) + abs(x - x[..., :1])
    from_lively = jnp.where(lively[..., None], distances(objects), 999).min(-2)
    twins = (objects.look[..., None] == objects.look[..., None, :]).sum(
        -2, jnp.int16
    ) - 1  # an explosion has none
    dull = 5 * jnp.minimum(twins, 3) + 10 * (objects.still == layout.LONG_STILL)
    value = jnp.minimum(from_lively, from_player // 2) + from_player // 8 + dull
    return jnp.where(np.arange(SLOTS) == 0, -1, jnp.where(objects.look > 0, value, 9999))


def of_slots(words: Array, slots: Array) -> Array:
    return jnp.take_along_axis(words, slots[..., None], -2, mode="promise_in_bounds")


def with_slots(words: Array, slots: Array, new: Array) -> Array:
    def put(words: Array, slots: Array, new: Array) -> Array:
        return words.at[slots].set(new, unique_indices=True, mode="promise_in_bounds")

    return jax.vmap(jax.vmap(put))(words, slots, new)


def sight(looks: Looks, film: Film, tokens: Array, active: int) -> Sight:
    scene = layout.split(tokens.astype(jnp.int32))
    every = layout.unpack(scene.words)
    _, slots = jax.lax.top_k(-urgency(every).astype(jnp.float32), active)
    each = layout.unpack(of_slots(scene.words, slots))
    look = looks.features[scene.book[..., None], each.look]

    half_size = jnp.square((2 * look[..., 3:5] + 3) / np.array([1.2, 1.5], np.float32)) / 2
    motion = jnp.stack([each.y, each.x, each.dy, each.dx], -1).astype(jnp.float32)
    extent = jnp.concatenate([motion, half_size], -1)
    target, source = (jnp.matmul(extent, matrix, precision="highest") for matrix in _relations())

    moves = jnp.stack([each.dy, each.dx, each.dy2, each.dx2, each.dy3, each.dx3], -1).astype(jnp.float32)
    is_player = jnp.broadcast_to(np.arange(active) == 0, each.look.shape)
    states = [each.unseen / 2, each.unseen > 0, each.still / 8, each.still % 2, each.age / 2, each.age == 0]
    flags = jnp.stack([*states, each.cleared, each.changed, is_player], -1).astype(jnp.float32)
    ahead = courses(each, every, looks.features[scene.book[..., None], every.look, :5])
    own = jnp.concatenate([moves / 6, squash(moves), flags, relate(target, source[..., :1, :]), ahead], -1)
    strips = scenery.doubled(scene.scenery)
    return Sight(film, looks, scene, strips, slots, each, look, own, target, source)
