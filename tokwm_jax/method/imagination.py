"""Imagined rollouts: one `lax.scan`, one pass of each network per frame, fixed-size caches, no pixels."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from einops import rearrange
from jax import Array

from tokwm_jax.core import rl
from tokwm_jax.core.types import Tree
from tokwm_jax.method.networks import Networks
from tokwm_jax.nets.transformer import Cache


class History(NamedTuple):
    """The frames from which the task is inferred. The newest is the present one."""

    tokens: Array  # [B, history, K]
    first: Array  # [B, history]

    def push(self, tokens: Array, first: Array) -> "History":
        """One step later: tokens [B, K], first [B]."""
        return History(
            *(
                jnp.concatenate([old[:, 1:], new[:, None]], 1)
                for old, new in zip(self, (tokens, first), strict=True)
            )
        )


class Dream(NamedTuple):
    """[B, H]: each action, with its outcome."""

    action: Array
    tokens: Array  # [B, H, K], of the frame that follows
    reward: Array
    done_logit: Array


def context_length(networks: Networks) -> int:
    """Real frames that a rollout starts from, the start state included: enough to fill both caches."""
    return max(networks.config.model.window, networks.config.policy.window, 2)


def imagine(networks: Networks, model: Tree, policy: Tree, start: Tree, legal: Array, noise: Array) -> Dream:
    """Rolls on from the last row of `start`, which is `Windows` of `context_length` rows and a lead-in.

    `legal` is [B, A]. `noise` [B, H, 1 + K] is uniform in [0, 1): a number for each action and token.
    """
    tokens, first, lead_in = start.rows.tokens.astype(jnp.int32), start.rows.first, networks.lead_in

    film = networks.film(model, tokens[:, :-1], first[:, :-1], start.game, start.known)
    past = jax.tree.map(lambda x: x[:, lead_in:-1], start.rows)
    _, model_cache = networks.predict(model, past.tokens, past.action, past.first, film)
    _, policy_cache = networks.decide(policy, past.tokens, past.first, film, legal)

    def step(
        carry: tuple[History, Cache, Cache], uniform: Array
    ) -> tuple[tuple[History, Cache, Cache], Dream]:
        history, model_cache, policy_cache = carry
        tokens, first = history.tokens[:, -1:], history.first[:, -1:]
        film = networks.film(model, *history, start.game, start.known)
        decision, policy_cache = networks.decide(policy, tokens, first, film, legal, policy_cache)
        action = rl.sample(decision.log_probs, uniform[:, :1])
        prediction, model_cache = networks.predict(model, tokens, action, first, film, model_cache)
        following = rl.sample(prediction.token_logits[:, 0], uniform[:, 1:])
        history = history.push(following, jnp.zeros(len(tokens), bool))
        dreamt = Dream(action[:, 0], following, prediction.reward[:, 0], prediction.done_logit[:, 0])
        return (history, model_cache, policy_cache), dreamt

    history = History(tokens[:, -lead_in - 1 :], first[:, -lead_in - 1 :])
    _, dream = jax.lax.scan(step, (history, model_cache, policy_cache), rearrange(noise, "b h n -> h b n"))
    return jax.tree.map(lambda x: rearrange(x, "h b ... -> b h ..."), dream)
