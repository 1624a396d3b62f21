"""AdamW by parameter group, and one data-parallel gradient step."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import optax
from jax import Array

from tokwm_jax.core import devices
from tokwm_jax.core.types import Metrics, Tree


def grouped_adamw(
    groups: Mapping[str, tuple[float, float]], clip: float | None, betas: tuple[float, float] = (0.9, 0.95)
) -> optax.GradientTransformation:
    """`groups` gives (learning rate, weight decay) for each top-level key of the parameters."""
    adamw = optax.partition(
        {name: optax.adamw(rate, *betas, weight_decay=decay) for name, (rate, decay) in groups.items()},
        lambda params: {name: name for name in params},
    )
    return adamw if clip is None else optax.chain(optax.clip_by_global_norm(clip), adamw)


def cosine_factor(progress: float | Array, periods: int) -> Array:
    """Cosine annealing with T_max = `periods`, stepped at equal shares of a game. 0 periods: constant."""
    if periods == 0:
        return jnp.ones(())
    return 0.5 * (1 + jnp.cos(jnp.pi * jnp.floor(progress * periods) / periods))


def descend(
    loss: Callable[[Tree], tuple[Array, tuple[Metrics, Tree]]],
    params: Tree,
    optimiser: optax.GradientTransformation,
    optimiser_state: Tree,
    rate_factor: float | Array = 1.0,
) -> tuple[Tree, Tree, Metrics, Tree]:
    """One step on `loss(params) -> value, (metrics, other)`, averaged over the devices."""
    (value, (metrics, other)), grads = jax.value_and_grad(loss, has_aux=True)(params)
    grads, metrics = devices.average((grads, {"loss": value, **metrics}))
    updates, optimiser_state = optimiser.update(grads, optimiser_state, params)
    params = optax.apply_updates(params, optax.tree.scale(rate_factor, updates))
    return params, optimiser_state, {**metrics, "grad_norm": optax.tree.norm(grads)}, other
