"""A family of networks from outside the package: a recurrent world model, and a policy without memory.

    tokwm continual --config probe --config.model.kind=examples.own_model:make --workdir runs/recurrent

LoRA finds the dense layers of "trunk" and "token_head" by itself.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from tokwm_jax import Decision, Family, Film, Logits, PolicyHeads, Prediction, Tokenizer

ACTIONS = 18  # the networks number them as ALE does


class Reader(nn.Module):
    """From a frame's tokens [B, T, K] to one vector [B, T, size]."""

    codes: int
    size: int

    @nn.compact
    def __call__(self, tokens: Any, film: Film) -> Any:
        x = film(nn.Embed(self.codes, film.scale.shape[-1])(tokens))  # Eq. 3
        x = nn.Dense(self.size)(x.reshape(*tokens.shape[:2], -1))
        return nn.gelu(nn.LayerNorm()(x))


class Memory(nn.Module):
    """One step of a GRU, which forgets everything at an episode's first frame."""

    @nn.compact
    def __call__(self, hidden: Any, x: Any, first: Any) -> tuple[Any, Any]:
        return nn.GRUCell(hidden.shape[-1])(jnp.where(first[:, None], 0, hidden), x)


class Trunk(nn.Module):
    codes: int
    size: int

    @nn.compact
    def __call__(self, tokens: Any, actions: Any, first: Any, film: Film, hidden: Any) -> tuple[Any, Any]:
        x = Reader(self.codes, self.size)(tokens, film) + nn.Embed(ACTIONS, self.size)(actions)
        over_time = nn.scan(
            Memory, variable_broadcast="params", split_rngs={"params": False}, in_axes=1, out_axes=1
        )
        hidden, outputs = over_time(name="memory")(hidden, x, first)
        return nn.gelu(nn.Dense(self.size)(jnp.concatenate([x, outputs], -1))), hidden


class RecurrentModel(nn.Module):
    codes: int
    size: int

    @nn.compact
    def __call__(
        self, tokens: Any, actions: Any, first: Any, film: Film, hidden: Any, dropout_keys: Any
    ) -> tuple[Prediction, Any]:
        if hidden is None:
            hidden = jnp.zeros((len(tokens), self.size))
        x, hidden = Trunk(self.codes, self.size, name="trunk")(tokens, actions, first, film, hidden)
        logits = nn.Dense(tokens.shape[-1] * self.codes, name="token_head")(x).reshape(*tokens.shape, -1)
        logits += 4 * jax.nn.one_hot(tokens, self.codes)  # most tokens stay as they are
        reward = nn.Dense(1, name="reward_head")(x)[..., 0]
        done_logit = nn.Dense(1, name="done_head")(x)[..., 0]
        return Prediction(Logits(logits), reward, done_logit), hidden


class Policy(nn.Module):
    codes: int
    size: int

    @nn.compact
    def __call__(
        self, tokens: Any, first: Any, film: Film, legal: Any, memory: None
    ) -> tuple[Decision, None]:
        x = Reader(self.codes, self.size, name="trunk")(tokens, film)
        return PolicyHeads(name="heads")(x, legal), None


def make(config: Any, tokenizer: Tokenizer) -> Family:
    model = RecurrentModel(tokenizer.codes, config.model.hidden)
    policy = Policy(tokenizer.codes, config.policy.hidden)
    return Family(model, policy, context=config.model.window + 1, policy_context=1)
