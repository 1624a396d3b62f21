"""Imagined rollouts: one `lax.scan`, one pass of each network per frame, fixed-size caches, no pixels."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tokwm_jax.core import rl
from tokwm_jax.core.types import Tree
from tokwm_jax.method.model_learning import Windows
from tokwm_jax.method.networks import Networks
from tokwm_jax.nets.conditioner import Film
from tokwm_jax.nets.transformer import Cache


class History(NamedTuple):
    """The frames from which the task is inferred. The newest is the present one."""

    tokens: Array  # [B, history, K]
    first: Array  # [B, history]

    @property
    def present(self) -> tuple[Array, Array]:
        return self.tokens[:, -1:], self.first[:, -1:]

    def push(self, tokens: Array, first: Array) -> "History":
        """One step later: tokens [B, K], first [B]."""
        return History(
            *(
                jnp.concatenate([old[:, 1:], new[:, None]], 1)
                for old, new in zip(self, (tokens, first), strict=True)
            )
        )


class World(NamedTuple):
    """All that the model knows of a rollout. Its size does not grow with time."""

    history: History
    cache: Cache
    game: Array  # [B]
    known: Array  # [B]


class Dream(NamedTuple):
    """[B, H]: each action, with its outcome."""

    action: Array
    tokens: Array  # [B, H, K], of the frame that follows
    reward: Array
    done_logit: Array


def context_length(networks: Networks) -> int:
    """Real frames that a rollout starts from, the start state included: enough to fill both caches."""
    return 1 if networks.own_past else max(networks.config.model.window, networks.config.policy.window, 2)


def enter(networks: Networks, model: Tree, start: Windows) -> tuple[World, Film]:
    """The world at the last row of `start`, which is `Windows` of `context_length` rows and a lead-in.

    Also gives the FiLM of the rows before it.
    """
    tokens, first, lead_in = start.rows.tokens.astype(jnp.int32), start.rows.first, networks.lead_in
    film = networks.film(model, tokens[:, :-1], first[:, :-1], start.game, start.known)
    past = jax.tree.map(lambda x: x[:, lead_in:-1], start.rows)
    opening = networks.opening(start.rows.action[:, :lead_in])
    _, cache = networks.predict(model, past.tokens, past.action, past.first, film, opening)
    history = History(tokens[:, -lead_in - 1 :], first[:, -lead_in - 1 :])
    return World(history, cache, start.game, start.known), film


def advance(
    networks: Networks, model: Tree, world: World, film: Film, action: Array, uniform: Array
) -> tuple[World, Dream]:
    """Takes actions [B], and draws the next frame's tokens with `uniform` [B, K]."""
    tokens, first = world.history.present
    prediction, cache = networks.predict(model, tokens, action[:, None], first, film, world.cache)
    following = prediction.frame.sample(uniform[:, None], networks.config.model.temperature)[:, 0]
    world = world._replace(history=world.history.push(following, jnp.zeros(len(tokens), bool)), cache=cache)
    return world, Dream(action, following, prediction.reward[:, 0], prediction.done_logit[:, 0])


def follow(
    networks: Networks, model: Tree, world: World, actions: Array, noise: Array
) -> tuple[World, Dream]:
    """The world model alone, under given actions [B, H]. `noise` [B, H, K] is uniform in [0, 1)."""

    def step(world: World, given: tuple[Array, Array]) -> tuple[World, Dream]:
        film = networks.film(model, *world.history, world.game, world.known)
        return advance(networks, model, world, film, *given)

    world, dream = jax.lax.scan(step, world, _swap((actions, noise)))
    return world, _swap(dream)


def imagine(
    networks: Networks, model: Tree, policy: Tree, start: Windows, legal: Array, noise: Array
) -> Dream:
    """The policy plays on from the last row of `start`.

    `legal` is [B, A]. `noise` [B, H, 1 + K] is uniform in [0, 1): a number for each action and token.
    """
    world, film = enter(networks, model, start)
    past = jax.tree.map(lambda x: x[:, networks.lead_in : -1], start.rows)
    _, memory = networks.decide(policy, past.tokens, past.first, film, legal)

    def step(carry: tuple[World, Cache], uniform: Array) -> tuple[tuple[World, Cache], Dream]:
        world, memory = carry
        film = networks.film(model, *world.history, world.game, world.known)
        decision, memory = networks.decide(policy, *world.history.present, film, legal, memory)
        action = rl.sample(decision.log_probs[:, 0], uniform[:, 0])
        world, dreamt = advance(networks, model, world, film, action, uniform[:, 1:])
        return (world, memory), dreamt

    return _swap(jax.lax.scan(step, (world, memory), _swap(noise))[1])


def _swap(tree: Tree) -> Tree:
    """Between batch first and time first, which a scan wants."""
    return jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), tree)
