"""The networks for tracks as a family."""

from jax import Array

from tokwm_jax.core import devices
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import Tree
from tokwm_jax.models.config import NetworksConfig
from tokwm_jax.models.family import Family
from tokwm_jax.models.grid.settings import GridModelConfig
from tokwm_jax.models.settings import SharedPolicyConfig
from tokwm_jax.models.tracks.policy import TrackPolicy
from tokwm_jax.models.tracks.trail import WAVES, Trail, trail
from tokwm_jax.models.tracks.world_model import TrackModel
from tokwm_jax.nets.conditioner import Film
from tokwm_jax.tokenizers.protocol import Tokenizer


class TrackFamily(Family):
    settings = {"model": GridModelConfig, "policy": SharedPolicyConfig}  # noqa: RUF012

    @staticmethod
    def check(config: NetworksConfig) -> None:
        if config.tokenizer.kind != "tracks":
            raise InputError("model.kind=tracks needs tokenizer.kind=tracks")

    def __init__(self, config: NetworksConfig, tokenizer: Tokenizer) -> None:
        dtype = devices.compute_dtype(config.precision)
        super().__init__(TrackModel(config.model, dtype), TrackPolicy(config.policy, dtype), context=1)
        self.lead_in = config.model.history - 1

    def see(self, own: Tree, film: Film, tokens: Array, first: Array) -> Trail:
        return trail(film, tokens, first, tokens.shape[1] - film.scale.shape[1], self.lead_in + 1)

    def glance(self, view: Trail) -> Trail:
        return view

    def opening(self, actions: Array) -> Array:
        return actions[:, -1]

    def activations(self, config: NetworksConfig, tokens: int, codes: int) -> tuple[int, int]:
        model, sprites = config.model, tokens // 2
        seen = 4 * (WAVES + model.history)
        sprite = seen + (model.layers + 2) * 2 * (model.width + model.hidden)
        return (model.window + 1) * sprites * sprite, sprites * seen + 4 * config.policy.hidden
