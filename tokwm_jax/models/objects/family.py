"""The networks for objects as a family."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from tokwm_jax.core import devices
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.replay import Rows
from tokwm_jax.core.settings import require_multiple
from tokwm_jax.core.types import Key, Tree
from tokwm_jax.models.config import NetworksConfig
from tokwm_jax.models.family import Family, Recurrence, View
from tokwm_jax.models.objects import looks
from tokwm_jax.models.objects.next_scene import FRAME_DRAWS, OBJECT_DRAWS
from tokwm_jax.models.objects.policy import ObjectPolicy
from tokwm_jax.models.objects.settings import ObjectModelConfig
from tokwm_jax.models.objects.sight import Sight, sight
from tokwm_jax.models.objects.world_model import ObjectModel
from tokwm_jax.models.settings import SharedPolicyConfig
from tokwm_jax.nets.conditioner import Film
from tokwm_jax.nets.predictions import Prediction
from tokwm_jax.tokenizers.objects import books
from tokwm_jax.tokenizers.protocol import Tokenizer


class ObjectFamily(Family):
    settings = {"model": ObjectModelConfig, "policy": SharedPolicyConfig}  # noqa: RUF012
    fixed_parts = ("looks",)
    lead_in = 1  # for the action before

    @staticmethod
    def check(config: NetworksConfig) -> None:
        if config.tokenizer.kind != "objects":
            raise InputError("model.kind=objects needs tokenizer.kind=objects")
        require_multiple("model.width", config.model.width, "model.heads", config.model.heads)

    def __init__(self, config: NetworksConfig, tokenizer: Tokenizer) -> None:
        dtype = devices.compute_dtype(config.precision)
        super().__init__(ObjectModel(config.model, dtype), ObjectPolicy(config.policy, dtype), context=1)
        self.active = config.model.active
        self.draws = FRAME_DRAWS + OBJECT_DRAWS * self.active
        self.token_weight = tokenizer.tokens / self.active  # a mean over the objects, since few tokens change

    def init_own(self, key: Key) -> dict[str, Tree]:
        return jax.tree.map(jnp.asarray, self.fixed(books.blank()._asdict()))

    def fixed(self, tokenizer: Tree) -> dict[str, Tree]:
        return {"looks": looks.describe(tokenizer)._asdict()}

    def see(self, own: Tree, film: Film, tokens: Array, first: Array) -> Sight:
        known = looks.Looks(**jax.tree.map(jnp.asarray, own["looks"]))
        return sight(known, film, tokens[:, tokens.shape[1] - film.scale.shape[1] :], self.active)

    def glance(self, view: Sight) -> View:
        return view._replace(looks=None)  # type: ignore[arg-type]

    def opening(self, actions: Array) -> Array:
        return actions[:, -1]

    def recall(self, state: Recurrence, actions: Array) -> Array:
        return actions.astype(jnp.int32)

    def outcome_loss(self, prediction: Prediction, outcome: Rows) -> Array:
        """The cross-entropy of the reward's sign. Eq. 7 alone hardly moves a chance that is near 0."""
        sign = jnp.sign(outcome.reward).astype(jnp.int32)
        return optax.softmax_cross_entropy_with_integer_labels(prediction.own, sign + 1)

    def activations(self, config: NetworksConfig, tokens: int, codes: int) -> tuple[int, int]:
        model = config.model
        each = 600 + (model.layers + 1) * (8 * model.width + 2 * model.hidden + 2 * model.heads * self.active)
        policy = tokens + self.active * (100 + 4 * model.width) + 4 * config.policy.hidden
        return (model.window + 1) * (tokens + self.active * each), policy
