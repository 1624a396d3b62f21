"""The world model for objects: a Transformer over a frame's active objects, which carry their past."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.core.types import NUM_ACTIONS
from tokwm_jax.models.objects import moves, scenery
from tokwm_jax.models.objects.looks import FEATURES, NEVER
from tokwm_jax.models.objects.next_scene import Kernels, NextScene
from tokwm_jax.models.objects.settings import ObjectModelConfig
from tokwm_jax.models.objects.sight import Sight, distances, relate, waves
from tokwm_jax.nets.layers import Dense
from tokwm_jax.nets.predictions import Prediction
from tokwm_jax.nets.star import norm
from tokwm_jax.tokenizers.objects.layout import HEIGHT, WIDTH

MOST_REWARD = (
    5.0  # in scaled rewards: a dream meets frames that no game shows, and must not pay jackpots there
)
MOST_SCORE, NOTHING = 20.0, 1e-5  # of attention: its largest logit, and the mass of attending to no object
PULL = (1 / 6, 1 / 150)  # of near objects on the first head and on the last, in logits a pixel


def _scaled(gain: float) -> nn.initializers.Initializer:
    return nn.initializers.variance_scaling(gain**2, "fan_in", "normal")


class Block(nn.Module):
    """A head prefers near objects. Beside their values, it reads how they lie from its own."""

    config: ObjectModelConfig
    dtype: Any

    @nn.compact
    def __call__(self, x: Array, seen: Sight) -> Array:
        dense = functools.partial(Dense, dtype=self.dtype)
        width, heads, objects = self.config.width, self.config.heads, seen.objects
        size = width // heads
        mixed = dense(3 * width, use_bias=False, name="qkv")(norm(x)).reshape(*x.shape[:3], 3, heads, size)
        query, key, value = jnp.unstack(mixed, axis=3)

        apart = distances(objects)
        others = (objects.look > 0)[..., None, :] & ~np.eye(x.shape[2], dtype=bool)
        pull = np.geomspace(*PULL, heads, dtype=np.float32) * jnp.exp(
            self.param("pull", nn.zeros_init(), heads)
        )
        scores = jnp.einsum("btihd,btjhd->bthij", query, key).astype(jnp.float32) / size**0.5
        scores += jnp.where(others[:, :, None], -pull[:, None, None] * apart[:, :, None], NEVER)

        # One product gives the values, the targets and the softmax's sum: short sums are slow on a CPU.
        shared = jnp.concatenate([seen.target, jnp.ones_like(seen.target[..., :1])], -1)
        shared = jnp.broadcast_to(shared[..., None, :], (*value.shape[:-1], shared.shape[-1]))
        mass, told = jnp.exp(jnp.minimum(scores, MOST_SCORE)), jnp.concatenate([value, shared], -1)
        sums = jnp.einsum("bthij,btjhd->btihd", mass, told, precision="highest")
        read, targets = jnp.split(sums[..., :-1] / (sums[..., -1:] + NOTHING), [size], -1)
        read = jnp.concatenate([read, relate(targets, seen.source[..., None, :])], -1)
        x += dense(width, kernel_init=_scaled(0.7), name="output")(
            read.reshape(*x.shape[:3], heads * read.shape[-1])
        )
        hidden = nn.relu(dense(self.config.hidden, kernel_init=_scaled(1.4), name="expand")(norm(x)))
        return x + dense(width, kernel_init=_scaled(0.5), name="contract")(hidden)


class Trunk(nn.Module):
    """The action comes in last, with the one before, which a sticky game may repeat."""

    config: ObjectModelConfig
    dtype: Any

    @nn.compact
    def __call__(self, seen: Sight, near: Array, actions: Array, before: Array) -> Array:
        dense = functools.partial(Dense, dtype=self.dtype)
        width, hidden, objects = self.config.width, self.config.hidden, seen.objects
        told = jnp.concatenate([seen.look, seen.own, waves(objects.y, objects.x)], -1)
        x = dense(width, kernel_init=_scaled(1.5), name="objects")(told)
        x += dense(width, kernel_init=_scaled(0.7), use_bias=False, name="scenery")(near.astype(jnp.float32))
        x = seen.film(x).astype(self.dtype)
        for layer in range(self.config.layers):
            x = Block(self.config, self.dtype, name=f"block{layer}")(x, seen)

        both = jnp.concatenate([jax.nn.one_hot(each, NUM_ACTIONS) for each in (actions, before)], -1)
        acted = dense(hidden, kernel_init=_scaled(2.0), use_bias=False, name="actions")(both)[:, :, None]
        x = norm(x)
        acted = nn.relu(dense(hidden, kernel_init=_scaled(1.4), name="expand")(x) + acted)
        x += dense(width, kernel_init=_scaled(0.7), name="contract")(acted)

        # What the action does to the player matters most, and a block for one object costs little.
        own = jnp.concatenate([x[:, :, 0], told[:, :, 0], near[:, :, 0], 2 * both], -1)
        own = nn.relu(dense(3 * width, kernel_init=_scaled(1.4), name="player_expand")(own))
        own = nn.relu(dense(3 * width, kernel_init=_scaled(1.4), name="player_mix")(own))
        return norm(x.at[:, :, 0].add(dense(width, kernel_init=_scaled(0.7), name="player_contract")(own)))


class Kernel(nn.Module):
    """A dense layer's kernel, under the name by which LoRA finds it."""

    @nn.compact
    def __call__(self, inputs: int, outputs: int, gain: float) -> Array:
        return self.param("kernel", _scaled(gain), (inputs, outputs))


class SceneHead(nn.Module):
    dtype: Any

    @nn.compact
    def __call__(self, x: Array, seen: Sight, near: Array) -> NextScene:
        width, alive = x.shape[-1], seen.objects.look > 0
        hidden = 2 * width // 3

        def dense(size: int, gain: float, name: str) -> Array:
            return Dense(size, dtype=self.dtype, kernel_init=_scaled(gain), name=name)(x).astype(jnp.float32)

        kernels = Kernels(
            posed=Kernel(name="posed")(FEATURES, 2 * hidden, 1.0),
            across=Kernel(name="across")(hidden, moves.OUTPUTS, 0.1),
            turned=Kernel(name="turned")(6, hidden, 1.0),
            down=Kernel(name="down")(hidden, moves.OUTPUTS, 0.1),
            cells=Kernel(name="cells")(width + 1, near.shape[-1], 0.1),
            child_look=Kernel(name="child_look")(2 * width + 2, FEATURES, 0.1),
            child=Kernel(name="child")(2 * width + 2 + FEATURES, width, 1.4),
            child_place=Kernel(name="child_place")(width, HEIGHT + WIDTH, 0.1),
        )
        hides, clears, bears, anywhere, keeps_look, cut = jnp.unstack(dense(6, 0.1, "flags"), axis=-1)
        return NextScene(
            seen,
            near,
            kernels,
            features=jnp.concatenate([x.astype(jnp.float32), jnp.ones_like(hides)[..., None]], -1),
            hides=hides - 3,
            clears=jnp.where(alive & near.any(-1), clears - 4, NEVER),
            bears=jnp.append(jnp.where(alive, bears - 4, NEVER), anywhere[..., :1] - 3, -1),
            keeps_look=keeps_look,
            look_query=dense(FEATURES, 0.1, "look"),
            moving=dense(2 * hidden, 1.4, "moving"),
            cut=_any(cut, seen) - 7,
        )


def _any(logits: Array, seen: Sight) -> Array:
    """The logit of something that any one object [B, T, active] may bring about. The player always counts."""
    counts = (seen.objects.look > 0) | (np.arange(logits.shape[2]) == 0)
    return jax.nn.logsumexp(jnp.where(counts, logits, NEVER), 2)


class EventHead(nn.Module):
    """Each object speaks for itself, so what is learned of one collision holds in any crowd."""

    outputs: int
    dtype: Any

    @nn.compact
    def __call__(self, x: Array) -> list[Array]:
        x = nn.relu(Dense(x.shape[-1] // 2, dtype=self.dtype, kernel_init=_scaled(1.4), name="hidden")(x))
        x = Dense(self.outputs, dtype=self.dtype, kernel_init=_scaled(0.1), name="output")(x)
        return list(jnp.unstack(x.astype(jnp.float32), axis=-1))


class ObjectModel(nn.Module):
    config: ObjectModelConfig
    dtype: Any

    @nn.compact
    def __call__(
        self, tokens: Array, actions: Array, first: Array, seen: Sight, cache: Array, _: Array | None = None
    ) -> tuple[Prediction, Array]:
        """Its cache is the action before, [B]. It has no dropout."""
        taken = jnp.concatenate([cache[:, None], actions], 1).astype(jnp.int32)
        near = scenery.near(seen.strips, seen.objects.y, seen.objects.x)
        x = Trunk(self.config, self.dtype, name="trunk")(
            seen, near, actions, jnp.where(first, 0, taken[:, :-1])
        )
        frame = SceneHead(self.dtype, name="token_head")(x, seen, near)

        loses, gains, size = EventHead(3, self.dtype, name="reward_head")(x)
        signs = jnp.stack([_any(loses, seen) - 8, jnp.zeros(actions.shape), _any(gains, seen) - 6], -1)
        chances, paid = jax.nn.softmax(signs), _any(gains + size, seen) - _any(gains, seen)
        size = MOST_REWARD * jax.nn.sigmoid(paid - np.log(MOST_REWARD - 1))  # it starts at 1
        (ends,) = EventHead(1, self.dtype, name="done_head")(x)
        reward = size * chances[..., 2] - chances[..., 0]
        return Prediction(frame, reward, _any(ends, seen) - 4, jax.nn.sigmoid(frame.cut), signs), taken[:, -1]
