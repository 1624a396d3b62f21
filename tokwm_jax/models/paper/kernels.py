"""Which attention kernel a run uses: cuDNN's where it is both right and faster, and XLA's elsewhere."""

import jax
import jax.numpy as jnp

from tokwm_jax.core import devices, optim
from tokwm_jax.core.errors import InputError
from tokwm_jax.models.config import Batches, ModelConfig, NetworksConfig, PolicyConfig
from tokwm_jax.nets import attention, attention_trials
from tokwm_jax.nets.attention_trials import Load, Shape
from tokwm_jax.tokenizers.protocol import Tokenizer


def loads(config: NetworksConfig, tokenizer: Tokenizer, context: int) -> tuple[Load, ...]:
    """How an online round attends, on one device."""
    model, policy = config.model, config.policy
    adapt, imagine, horizon = config.workload

    def rows(batches: Batches) -> int:
        return optim.piece_size(max(batches.rows // jax.local_device_count(), 1), batches.piece)

    def shape(network: ModelConfig | PolicyConfig, queries: int, keys: int, biased: bool) -> Shape:
        return Shape(
            network.heads, model.width // network.heads, queries, keys, biased and bool(tokenizer.grid)
        )

    tokens, slots = tokenizer.tokens, tokenizer.tokens + 1
    window = (model.window + (model.window > 1)) * slots
    frames = context + horizon
    windows, dreams = rows(adapt), rows(imagine)
    steps = imagine.updates * horizon
    learning = shape(model, window, window, model.relative_bias)
    dreaming = shape(model, slots, model.window * slots, model.relative_bias)
    in_frame = shape(policy, tokens, tokens, policy.relative_bias)
    every = (
        Load(learning, windows, adapt.updates * model.layers),
        Load(dreaming, dreams, steps * model.layers),
        Load(in_frame, dreams * frames, imagine.updates * policy.frame_layers),
        Load(shape(policy, frames, frames, False), dreams, imagine.updates * policy.temporal_layers),
        Load(shape(policy, 1, policy.window, False), dreams, steps * policy.temporal_layers),
    )
    return tuple(load for load in every if load.calls)


def choose(config: NetworksConfig, work: tuple[Load, ...]) -> str:
    """Either "xla" or "cudnn". cuDNN has no fallback of its own, so its rules are checked here."""
    if config.attention == "xla":
        return "xla"
    shapes = tuple(load.shape for load in work)
    sizes_fit = all(attention.flash_accepts(shape.head_size) for shape in shapes)
    needs = {
        "an NVIDIA GPU, Ampere or later": devices.is_ampere_or_later(),
        "precision=bfloat16": devices.compute_dtype(config.precision) == jnp.bfloat16,
        "head sizes that are multiples of 8, up to 128": sizes_fit,
    }
    if all(needs.values()):
        needs["its trial to pass"] = attention_trials.flash_works(shapes)
    missing = [need for need, met in needs.items() if not met]
    if config.attention == "auto":
        return "cudnn" if not missing and attention_trials.flash_is_faster(work) else "xla"
    if missing:
        raise InputError(f"attention=cudnn needs {' and '.join(missing)}; use attention=auto")
    return "cudnn"
