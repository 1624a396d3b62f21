"""An adapter from outside the package: a LoRA for each game, and one more for play without the task id.

    tokwm continual --config probe --config.adapt.mode=examples.own_adapter:make --workdir runs/adapters

A batch mixes games, so the weights differ from row to row. A new game starts from the id-less adapter,
which has seen all the earlier ones.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict


class OneForEachGame:
    def __init__(self, games: int, rank: int, alpha: float) -> None:
        self.games, self.rank, self.scale = games, rank, alpha / rank

    def init(self, pretrained: Any, key: Any) -> tuple[Any, Any]:
        plastic = {}
        for index, ((*layer, name), kernel) in enumerate(sorted(flatten_dict(pretrained).items())):
            if name == "kernel":
                inputs, outputs = kernel.shape
                down = jax.random.normal(jax.random.fold_in(key, index), (self.games + 1, inputs, self.rank))
                plastic[*layer, "down"] = down * inputs**-0.5
                plastic[*layer, "up"] = jnp.zeros((self.games + 1, self.rank, outputs))
        return pretrained, unflatten_dict(plastic)

    def weights(self, frozen: Any, plastic: Any, game: Any, known: Any) -> Any:
        own = jnp.where(known, game, self.games)
        rows = {path: table[own] * self.scale**0.5 for path, table in flatten_dict(plastic).items()}
        return unflatten_dict(flatten_dict(frozen) | rows)

    def begin_game(self, plastic: Any, game: Any) -> Any:
        unused = jnp.array(
            [~up[game].any() for path, up in flatten_dict(plastic).items() if path[-1] == "up"]
        )
        source = jnp.where(unused.all(), self.games, game)  # a game that returns keeps its own
        return jax.tree.map(lambda table: table.at[game].set(table[source]), plastic)


def make(config: Any) -> OneForEachGame:
    return OneForEachGame(len(config.distinct_games), config.adapt.rank, config.adapt.alpha)
