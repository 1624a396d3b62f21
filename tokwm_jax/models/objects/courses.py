"""What each active object will come nearest to, if all go on as they move now.

A shot pays many steps after it is fired. With this, a critic can tell at once whether it is on target.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.nets.layers import squash
from tokwm_jax.tokenizers.objects.layout import SLOTS, Objects

AHEAD = 24  # steps
PATIENCE = 0.5  # pixels of a miss that weigh as much as one step of waiting


def _motion(objects: Objects) -> list[Array]:
    """Place and speed, down and across. Two moves are averaged, since sprites flicker."""
    moves = 1 + (objects.age > 1)
    speeds = (objects.dy + objects.dy2) / moves, (objects.dx + objects.dx2) / moves
    return [x.astype(jnp.float32) for x in (objects.y, objects.x, *speeds)]


def approach(own: list[Array], other: list[Array]) -> tuple[Array, Array, Array]:
    """The steps until two are nearest, and how the other then lies, down and across."""
    y, x, dy, dx = (theirs - ours for ours, theirs in zip(own, other, strict=True))
    steps = jnp.clip(-(y * dy + x * dx) / (dy * dy + dx * dx + 1e-3), 0, AHEAD)
    return steps, y + steps * dy, x + steps * dx


def _describe(steps: Array, down: Array, across: Array) -> Array:
    close, soon = 1 / (1 + (down * down + across * across) / 25), 1 / (1 + steps / 6)
    return jnp.stack([squash(down / 4), squash(across / 4), close, soon, 2 * close * soon, steps == 0], -1)


def courses(active: Objects, every: Objects, traits: Array) -> Array:
    """[B, T, active, features]: its approach to the player, and to whichever object it will meet first.

    `traits` [B, T, slots, 5] are the colour and size of `every` object.
    """
    own, others = _motion(active), _motion(every)
    steps, down, across = approach([x[..., None] for x in own], [x[..., None, :] for x in others])
    cost = abs(down) + abs(across) + PATIENCE * steps
    cost = jnp.where((every.look > 0)[..., None, :] & (steps > 0), cost, 999)
    slot = (cost.astype(jnp.int32) * SLOTS + np.arange(SLOTS)).min(-1) % SLOTS  # quicker than argmin
    known = jnp.concatenate([jnp.stack(others, -1), traits], -1)
    met, look = jnp.split(jnp.take_along_axis(known, slot[..., None], -2, mode="promise_in_bounds"), [4], -1)
    player = [x[..., :1] for x in own]
    return jnp.concatenate(
        [_describe(*approach(own, player)), _describe(*approach(own, list(jnp.unstack(met, axis=-1)))), look],
        -1,
    )
