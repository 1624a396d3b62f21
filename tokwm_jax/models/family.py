"""What the method asks of a family of networks. Ours and a user's come through this one door."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from tokwm_jax.core.replay import Rows
from tokwm_jax.core.types import Key, Metrics, Tree
from tokwm_jax.models.config import NetworksConfig
from tokwm_jax.nets.conditioner import Film
from tokwm_jax.nets.predictions import Prediction

MODEL_PARTS = ("trunk", "token_head", "reward_head", "done_head")  # the rows of Tables 2 and 3
POLICY_PARTS = ("trunk", "heads")
NO_ATTENTION = "no"  # so that a log reads "with no attention"

View = Any  # what a family's `see` gives its two networks
Recurrence = Any  # what a network carries from one call to the next; only its family reads it


class Family:
    """Two Flax modules, whose top-level parameters are `MODEL_PARTS` and `POLICY_PARTS`:

        world_model(tokens, actions, first, view, state, dropout_keys) -> Prediction, state
        policy(tokens, first, view, legal, state) -> Decision, state

    Tokens are [B, T, K], `legal` is [B, A], and the others are [B, T]. A module gets either a whole sequence
    and a state of None, or one step and the state that it gave before. Both ways must agree. Where `first` is
    true, nothing earlier may count. Each array of a state has a row for each of B, or is a scalar.
    """

    lead_in = 0  # frames before a sequence that `see` also reads
    own_parts: tuple[str, ...] = ()  # of the model's tree, which `see` may read; they train as the heads do
    fixed_parts: tuple[str, ...] = ()  # the same, but they follow from the tokenizer and never train
    own_loss_every = 1  # `own_loss` gets one window in this many
    draws = 0  # random numbers that its `NextFrame` takes to draw a frame, if not one for each token
    token_weight = 1.0  # of Eq. 9's mean over a frame's tokens
    attention = NO_ATTENTION  # the kernel that it uses

    def __init__(
        self, world_model: nn.Module, policy: nn.Module, context: int, policy_context: int = 0
    ) -> None:
        """A dream starts from `context` real frames, the last of which is its first state. The policy needs
        `policy_context` frames in order to decide on the last, which by default is as many."""
        self.world_model, self.policy = world_model, policy
        self.context, self.policy_context = context, policy_context or context

    def init_own(self, key: Key) -> dict[str, Tree]:
        """Its `own_parts` and `fixed_parts`."""
        return {}

    def fixed(self, tokenizer: Tree) -> dict[str, Tree]:
        """Its `fixed_parts`, from the tokenizer's weights."""
        return {}

    def see(self, own: Tree, film: Film, tokens: Array, first: Array) -> View:
        """For the steps that `film` is for, which are the last of these. At least `lead_in` go before."""
        return film

    def glance(self, view: View) -> View | None:
        """What the policy reads of a view, as arrays with a row for each of B, so that a dream can keep it.

        It is None for a policy that remembers, since its loss needs a pass over the whole sequence.
        """
        return None

    def opening(self, actions: Array) -> Recurrence:
        """The world model's state before a sequence, given the actions that led to it."""
        return None

    def recall(self, state: Recurrence, actions: Array) -> Recurrence:
        """The policy's state, told the actions [B, T] that lead to the frames of its next call.

        Before a whole sequence, `state` is None. A family that reads the actions needs a `lead_in`.
        """
        return state

    def own_loss(self, model: Tree, see: Callable[[Array, Array], View], rows: Rows) -> tuple[Array, Metrics]:
        """What it adds to Eq. 9, and scalars to log. `see(tokens, first)` skips the lead-in."""
        return jnp.zeros(()), {}

    def outcome_loss(self, prediction: Prediction, outcome: Rows) -> Array | None:
        """What it adds to each transition's loss for the reward, [B, T]. The outcome's rewards are scaled."""
        return None

    def rehearsed(self, view: View) -> list[Array]:
        """What else of its own must stay as it was on earlier games, each [B, T, N]."""
        return []

    def activations(self, config: NetworksConfig, tokens: int, codes: int) -> tuple[int, int]:
        """Roughly how many numbers a backward pass keeps for a window, and for one frame of the policy."""
        model = config.model
        window = (model.window + 1) * tokens * (10 * model.layers * model.width + 3 * codes)
        return window, 4 * (tokens * model.width + config.policy.hidden)
