"""The networks for a grid as a family. Each place carries its own past, so no frame is cached."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tokwm_jax.core import devices
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.replay import Rows
from tokwm_jax.core.types import Key, Metrics, Tree
from tokwm_jax.models.config import NetworksConfig
from tokwm_jax.models.family import Family, View
from tokwm_jax.models.grid.policy import GridPolicy
from tokwm_jax.models.grid.settings import GridModelConfig, GridPolicyConfig
from tokwm_jax.models.grid.sight import Focus, Sight, focus_loss, highest, look
from tokwm_jax.models.grid.world_model import GridModel
from tokwm_jax.nets.conditioner import Film
from tokwm_jax.tokenizers.protocol import Codes, Tokenizer

FOCUS_WEIGHT = 0.01


class GridFamily(Family):
    settings = {"model": GridModelConfig, "policy": GridPolicyConfig}  # noqa: RUF012
    own_parts, fixed_parts = ("focus",), ("codes",)
    own_loss_every = 4

    @staticmethod
    def check(config: NetworksConfig) -> None:
        if config.tokenizer.kind != "patches":
            raise InputError("model.kind=grid needs tokenizer.kind=patches")

    def __init__(self, config: NetworksConfig, tokenizer: Tokenizer) -> None:
        assert tokenizer.grid
        dtype = devices.compute_dtype(config.precision)
        world_model = GridModel(config.model, tokenizer.grid, config.conditioner.film_actions, dtype)
        super().__init__(world_model, GridPolicy(config.policy, tokenizer.grid, dtype), context=1)
        self.tokenizer, self.lead_in = tokenizer, config.model.history - 1
        self._unseen = max(self.lead_in, config.conditioner.history - 1)

    def init_own(self, key: Key) -> dict[str, Tree]:
        count = self.tokenizer.codes
        codes = Codes(jnp.zeros((count, self.tokenizer.features)), jnp.ones(count, bool))
        return {"codes": codes._asdict(), "focus": Focus().init(key, codes, jnp.zeros(1, int))["params"]}

    def fixed(self, tokenizer: Tree) -> dict[str, Tree]:
        return {"codes": self.tokenizer.describe(tokenizer)._asdict()}

    def see(self, own: Tree, film: Film, tokens: Array, first: Array) -> Sight:
        codes, earlier = Codes(**own["codes"]), tokens.shape[1] - film.scale.shape[1]
        scores: Any = Focus().apply({"params": own["focus"]}, codes, tokens[:, earlier:])
        seen = look(codes, tokens, first, earlier, self.lead_in + 1)
        return Sight(film, seen, codes, scores, highest(scores))

    def glance(self, view: Sight) -> View:
        return view._replace(codes=None)  # type: ignore[arg-type]

    def opening(self, actions: Array) -> Array:
        return actions[:, -1]

    def own_loss(
        self, model: Tree, see: Callable[[Array, Array], Sight], rows: Rows
    ) -> tuple[Array, Metrics]:
        """Teaches the `Focus` where the player is, on the last transition of each window."""
        rows = jax.tree.map(lambda x: x[:, -self._unseen - 2 : -1], rows)
        sight = see(rows.tokens, rows.first)
        tokens, action, first = rows.tokens[:, -1:], rows.action[:, -1:], rows.first[:, -1:]
        weights, seen = jax.lax.stop_gradient((model, sight))

        def change_logit(held: Array) -> Array:
            outputs: Any = self.world_model.apply({"params": weights}, tokens, held, first, seen, held[:, 0])
            return outputs[0].frame.change_logit

        value = focus_loss(sight.scores, change_logit(action), change_logit(jnp.zeros_like(action))).mean()
        return FOCUS_WEIGHT * value, {"focus_loss": value}

    def rehearsed(self, view: Sight) -> list[Array]:
        return [jax.nn.softmax(view.scores)]

    def activations(self, config: NetworksConfig, tokens: int, codes: int) -> tuple[int, int]:
        model = config.model
        seen = 2 * self.tokenizer.features + model.history
        place = seen + model.layers * (7 * model.width + 2 * model.hidden)
        return (model.window + 1) * tokens * place, tokens * (seen + 4 * config.policy.channels)
