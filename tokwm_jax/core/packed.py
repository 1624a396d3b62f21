"""A tree of arrays as one vector, which remembers the names and shapes of its pieces."""

import dataclasses
import math
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tokwm_jax.core.types import Tree, Values


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Packed:
    """To JAX it is one array, so work on it is a few kernels. `library` is `np` on the host."""

    vector: Values
    structure: Any = dataclasses.field(metadata={"static": True})  # a PyTreeDef
    layout: tuple[jax.ShapeDtypeStruct, ...] = dataclasses.field(metadata={"static": True})

    @staticmethod
    def of(tree: Tree, library: ModuleType = jnp) -> "Packed":
        leaves, structure = jax.tree.flatten(tree)
        layout = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        pieces = [leaf.ravel() for leaf in leaves] or [library.zeros(0, np.float32)]
        return Packed(library.concatenate(pieces), structure, layout)

    def shapes(self) -> Tree:
        return self.structure.unflatten(self.layout)

    def unpack(self, library: ModuleType = jnp) -> Tree:
        ends = np.cumsum([math.prod(leaf.shape) for leaf in self.layout], dtype=int)
        pieces = library.split(library.asarray(self.vector), ends[:-1])
        leaves = [
            x.reshape(leaf.shape).astype(leaf.dtype) for x, leaf in zip(pieces, self.layout, strict=False)
        ]
        return self.structure.unflatten(leaves)
