"""AdamW by parameter group, and one data-parallel gradient step."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import optax
from jax import Array

from tokwm_jax.core import devices, soap
from tokwm_jax.core.packed import Packed
from tokwm_jax.core.types import Metrics, Tree

KINDS = ("adamw", "soap")


def _vectors(tree: Tree) -> dict[str, Packed]:
    return {name: Packed.of(part) for name, part in tree.items()}


class GroupedAdamW:
    """Each group is updated as one vector: a few kernels to compile and run, not a few for each array.

    The kind `soap` turns each matrix into a basis of its own, and so takes them one by one.
    """

    def __init__(
        self,
        groups: Mapping[str, tuple[float, float]],
        clip: float | None,
        betas: tuple[float, float] = (0.9, 0.95),
        kind: str = "adamw",
    ) -> None:
        """`groups` gives (learning rate, weight decay) for each top-level key of the parameters."""
        scale = soap.scale_by_soap(betas) if kind == "soap" else optax.scale_by_adam(*betas)
        adamw = optax.partition(
            {
                name: optax.chain(scale, optax.add_decayed_weights(decay), optax.scale_by_learning_rate(rate))
                for name, (rate, decay) in groups.items()
            },
            lambda params: {name: name for name in params},
        )
        adamw = soap.renewing(adamw) if kind == "soap" else adamw
        self._packs = kind == "adamw"
        self._transform = adamw if clip is None else optax.chain(optax.clip_by_global_norm(clip), adamw)

    def _arranged(self, tree: Tree) -> Tree:
        return _vectors(tree) if self._packs else tree

    def init(self, params: Tree) -> Tree:
        return self._transform.init(self._arranged(params))

    def descend(
        self,
        loss: Callable[[Tree], tuple[Array, tuple[Metrics, Tree]]],
        params: Tree,
        state: Tree,
        rate_factor: float | Array = 1.0,
    ) -> tuple[Tree, Tree, Metrics, Tree]:
        """One step on `loss(params) -> value, (metrics, other)`, averaged over the devices."""
        (value, (metrics, other)), grads = jax.value_and_grad(loss, has_aux=True)(params)
        grads, metrics = devices.average((self._arranged(grads), {"loss": value, **metrics}))
        before = self._arranged(params)
        updates, state = self._transform.update(grads, state, before)
        after = jax.tree.map(lambda x, update: x + rate_factor * update, before, updates)
        params = {name: part.unpack() for name, part in after.items()} if self._packs else after
        return params, state, {**metrics, "grad_norm": optax.tree.norm(grads)}, other


def piece_size(rows: int, most: int) -> int:
    """The largest that divides `rows` and is at most `most`, where 0 is no limit."""
    return rows if not 0 < most < rows else next(size for size in range(most, 0, -1) if rows % size == 0)


def in_pieces(forward: Callable[[Tree], Tree], batch: Tree, most: int) -> Tree:
    """`forward(batch)`, for gradient accumulation: only one piece's activations are held at a time.

    Each piece runs again in the backward pass. In return the loss sees the outputs of the whole batch, so
    statistics such as Eq. 13's are what they would be in one piece.
    """
    rows = len(jax.tree.leaves(batch)[0])
    if (size := piece_size(rows, most)) == rows:
        return forward(batch)
    parts = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), batch)
    outputs = jax.lax.map(jax.checkpoint(forward, prevent_cse=False), parts)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), outputs)


def cosine_factor(progress: float | Array, periods: int) -> Array:
    """Cosine annealing with T_max = `periods`, stepped at equal shares of a game. 0 periods: constant."""
    if periods == 0:
        return jnp.ones(())
    return 0.5 * (1 + jnp.cos(jnp.pi * jnp.floor(progress * periods) / periods))
