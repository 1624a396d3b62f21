"""The baselines' network: three convolutions and a dense layer on four grey frames, without recurrence."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jax import Array

from tokwm_jax.core import rl
from tokwm_jax.core.types import NUM_ACTIONS

STACK = 4


class View(NamedTuple):
    """What the network sees of [N] states."""

    frames: Array  # uint8 [N, 84, 84, STACK]
    reward: Array  # that led here
    action: Array  # that led here; -1 at an episode's start
    legal: Array  # [N, A]


class Output(NamedTuple):
    log_probs: Array  # [..., A]
    value: Array


def patches(x: Array, size: int, stride: int) -> Array:
    """A dense layer on these is a convolution, with a gradient that is much faster on CPU."""
    x = rearrange(x, "n (h i) (w j) c -> n h w (i j c)", i=stride, j=stride)
    reach = size // stride
    side = x.shape[1] - reach + 1
    return jnp.concatenate([x[:, i : i + side, j : j + side] for i in range(reach) for j in range(reach)], -1)


class Network(nn.Module):
    channels: int
    hidden: int

    @nn.compact
    def __call__(self, view: View, beside: list[Array] | None = None) -> tuple[Output, list[Array]]:
        """Also returns each layer's activations. Given another network's, as `beside`, each layer adds
        Progress & Compress's lateral term: gate x U relu(V h), of the other's layer below."""
        last = [jnp.clip(view.reward, -1, 1)[:, None], jax.nn.one_hot(view.action, NUM_ACTIONS)]
        layers = [
            (self.channels, lambda x: patches(x, 8, 4) / 255),
            (2 * self.channels, lambda x: patches(x, 4, 2)),
            (2 * self.channels, lambda x: patches(x, 3, 1)),
            (self.hidden, lambda x: x.reshape(len(x), -1)),
            (NUM_ACTIONS + 1, lambda x: jnp.concatenate([x, *last], -1)),
        ]
        x, activations = view.frames, list[Array]()
        for index, (size, arrange) in enumerate(layers):
            head = index == len(layers) - 1
            init = nn.initializers.variance_scaling(0.01 if head else 2.0, "fan_in", "normal")
            x = nn.Dense(size, kernel_init=init, name=f"layer{index}")(arrange(x))
            if beside and index:
                below = beside[index - 1]
                adapted = arrange(nn.relu(nn.Dense(below.shape[-1], name=f"adaptor{index}")(below)))
                gate = self.param(f"gate{index}", nn.initializers.uniform(0.1), (size,))
                x += gate * nn.Dense(size, use_bias=False, name=f"lateral{index}")(adapted)
            x = x if head else nn.relu(x)
            activations.append(x)
        return Output(rl.masked_log_probs(x[:, 1:], view.legal), x[:, 0]), activations
