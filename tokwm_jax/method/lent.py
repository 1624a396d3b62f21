"""The pretrained model as an agent of a user's own sees it."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.core import reward_scale
from tokwm_jax.core.errors import unknown
from tokwm_jax.core.types import Game, Key, Task, Tree
from tokwm_jax.method import variants, world
from tokwm_jax.method.config import MethodConfig
from tokwm_jax.method.experts import Dreaming
from tokwm_jax.method.networks import Networks
from tokwm_jax.method.pretrained import Weights
from tokwm_jax.method.world import World, WorldParams


class Pretrained:
    """Frozen. Its functions are compiled, and may also be called inside the agent's own."""

    def __init__(
        self, config: MethodConfig, games: Sequence[Game], weights: Weights, schedule: variants.Schedule
    ) -> None:
        self._config, self._games, self._weights, self._schedule = config, games, weights, schedule
        self._networks = networks = Networks(config, len(games))
        self.tokens, self.codes = networks.tokenizer.tokens, networks.tokenizer.codes
        self.weights: dict[str, Tree] = jax.device_put(
            {"tokenizer": weights.tokenizer, "model": weights.model}
        )
        self._tokenize = networks.tokenize if networks.tracker else jax.jit(networks.tokenize)
        self._predict = jax.jit(self._logits)

    def tokenize(self, frames: Array) -> Array:
        """uint8 [B, *frame] to [B, K]."""
        return self._tokenize(self.weights["tokenizer"], frames)

    def predict(self, tokens: Array, actions: Array, first: Array) -> Array:
        """Logits [B, T, K, V] of the frames that follow, without a task id. The others are [B, T]."""
        return self._predict(self.weights["model"], tokens, actions, first)

    def _logits(self, model: Tree, tokens: Array, actions: Array, first: Array) -> Array:
        networks, nobody = self._networks, jnp.zeros(len(tokens), int)
        first = first.at[:, 0].set(True)
        lead_in = [(0, 0), (networks.lead_in, 0)]
        padded = jnp.pad(tokens, [*lead_in, (0, 0)]), jnp.pad(first, lead_in)
        view = networks.see(model, *padded, nobody, nobody.astype(bool))
        opening = networks.family.opening(jnp.zeros_like(actions))
        prediction, _ = networks.predict(model, tokens, actions, first, view, opening)
        return prediction.token_logits

    def params(self, key: Key) -> WorldParams:
        """For any game's `World`: the pretrained weights, and a fresh policy."""
        units = reward_scale.divisors(self._weights.scale, self._config.targets.scale_floor)
        return self.weights | {"policy": jax.jit(self._networks.init_policy)(key), "reward_unit": units}

    @functools.cached_property
    def agent(self) -> Dreaming:
        """The method's own, for an agent that wraps it."""
        return variants.make(self._config, self._games, self._weights, self._schedule)

    def world(self, game: Game, agent_params: Tree = None) -> World:
        """Its `params` come from those of `agent`, if they are given."""
        names = [own.name for own in self._games]
        if game.name not in names:
            raise unknown("game of this run", game.name, names)
        index = names.index(game.name)
        task = Task(np.array(index, np.int32), np.array("aware" in self.agent.single.modes), game.legal)
        if agent_params is None:
            params = self.params(jax.random.key(0))
        else:
            params = world.parameters(self._config, self.agent.view(agent_params, index), task)
        return World(self._config, self._networks, game, task, params)
