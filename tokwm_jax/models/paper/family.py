"""The paper's networks as a family."""

from tokwm_jax.core import devices
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.settings import require_multiple
from tokwm_jax.models.config import NetworksConfig
from tokwm_jax.models.family import Family
from tokwm_jax.models.paper import kernels
from tokwm_jax.models.paper.policy import Policy
from tokwm_jax.models.paper.settings import PaperModelConfig, PaperPolicyConfig
from tokwm_jax.models.paper.world_model import WorldModel
from tokwm_jax.stored import cells
from tokwm_jax.tokenizers.protocol import Tokenizer


class PaperFamily(Family):
    settings = {"model": PaperModelConfig, "policy": PaperPolicyConfig}  # noqa: RUF012

    @staticmethod
    def check(config: NetworksConfig) -> None:
        if config.tokenizer.kind == "objects":
            raise InputError("model.kind=sequence cannot read tokenizer.kind=objects; use model.kind=objects")
        # Rotary positions turn pairs of channels, so a head's size must be even.
        require_multiple("model.width", config.model.width, "twice model.heads", 2 * config.model.heads)
        require_multiple("model.width", config.model.width, "twice policy.heads", 2 * config.policy.heads)

    def __init__(self, config: NetworksConfig, tokenizer: Tokenizer) -> None:
        model, policy = config.model, config.policy
        context = max(model.window, policy.window, 2)  # enough to fill both caches
        self.attention = kernels.choose(config, kernels.loads(config, tokenizer, context))
        shared = devices.compute_dtype(config.precision), self.attention == "cudnn", tokenizer.grid
        super().__init__(
            WorldModel(model, tokenizer.embedding, tokenizer.head, config.conditioner.film_actions, *shared),
            Policy(policy, tokenizer.embedding, cells.relations(policy.pooling), *shared),
            context,
            policy.window,
        )

    def activations(self, config: NetworksConfig, tokens: int, codes: int) -> tuple[int, int]:
        model, policy = config.model, config.policy

        def layer(network: PaperModelConfig | PaperPolicyConfig, keys: int) -> int:
            return 10 * model.width + 3 * network.hidden + 2 * network.heads * keys

        slots = (model.window + 1) * (tokens + 1)
        window = slots * (model.layers * layer(model, slots) + 3 * codes)
        encoder = tokens * (policy.frame_layers * layer(policy, tokens) + 4 * model.width)
        return window, encoder + policy.temporal_layers * layer(
            policy, self.context + config.workload.horizon
        )
