"""Imagined rollouts: one `lax.scan`, with a pass of each network a frame, fixed sizes and no pixels."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tokwm_jax.core import rl
from tokwm_jax.core.types import Tree
from tokwm_jax.method.model_learning import Windows
from tokwm_jax.method.networks import Networks
from tokwm_jax.models.family import Recurrence, View
from tokwm_jax.nets.decisions import Decision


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


class Belief(NamedTuple):
    """All that the model knows of a rollout. Its size does not grow with time."""

    history: History
    state: Recurrence
    game: Array  # [B]
    known: Array  # [B]


class Dream(NamedTuple):
    """[B, H]: each action, with its outcome."""

    action: Array
    tokens: Array  # [B, H, K], of the frame that follows
    reward: Array
    done_logit: Array
    lost: Array | None = None  # see `Prediction`


class Glances(NamedTuple):
    """What the policy was given at each step of a dream, [H, B]: see `Family.glance`."""

    tokens: Array
    first: Array
    view: View
    memory: Recurrence


def enter(networks: Networks, model: Tree, start: Windows) -> tuple[Belief, View]:
    """The belief at the last row of `start`, which is `Windows` of `Family.context` rows and a lead-in.

    Also gives the view of the rows before it.
    """
    tokens, first, lead_in = start.rows.tokens.astype(jnp.int32), start.rows.first, networks.lead_in
    view = networks.see(model, tokens[:, :-1], first[:, :-1], start.game, start.known)
    past = jax.tree.map(lambda x: x[:, lead_in:-1], start.rows)
    opening = networks.family.opening(start.rows.action[:, :lead_in])
    _, state = networks.predict(model, past.tokens, past.action, past.first, view, opening)
    history = History(tokens[:, -lead_in - 1 :], first[:, -lead_in - 1 :])
    return Belief(history, state, start.game, start.known), view


def advance(
    networks: Networks, model: Tree, belief: Belief, view: View, action: Array, uniform: Array
) -> tuple[Belief, Dream]:
    """Takes actions [B], and draws the next frame's tokens with `uniform` [B, draws]."""
    tokens, first = belief.history.present
    prediction, state = networks.predict(model, tokens, action[:, None], first, view, belief.state)
    frame = jax.lax.stop_gradient(prediction.frame)  # a draw has no gradient, and may loop to be made
    following = frame.sample(uniform[:, None], networks.config.model.temperature)[:, 0]
    belief = belief._replace(
        history=belief.history.push(following, jnp.zeros(len(tokens), bool)), state=state
    )
    lost = None if prediction.lost is None else prediction.lost[:, 0]
    return belief, Dream(action, following, prediction.reward[:, 0], prediction.done_logit[:, 0], lost)


def follow(
    networks: Networks, model: Tree, belief: Belief, actions: Array, noise: Array
) -> tuple[Belief, Dream]:
    """The world model alone, under given actions [B, H]. `noise` [B, H, draws] is uniform in [0, 1)."""

    def step(belief: Belief, given: tuple[Array, Array]) -> tuple[Belief, Dream]:
        view = networks.see(model, *belief.history, belief.game, belief.known)
        return advance(networks, model, belief, view, *given)

    belief, dream = jax.lax.scan(step, belief, swap((actions, noise)))
    return belief, swap(dream)


def imagine(
    networks: Networks, model: Tree, policy: Tree, start: Windows, legal: Array, noise: Array
) -> Dream:
    """The policy plays on from the last row of `start`.

    `legal` is [B, A]. `noise` [B, H, 1 + draws] is uniform in [0, 1): for the action, and then the frame.
    """
    return play_out(networks, model, policy, start, legal, noise)[0]


def play_out(
    networks: Networks, model: Tree, policy: Tree, start: Windows, legal: Array, noise: Array
) -> tuple[Dream, Glances | None, Decision]:
    """`imagine`, with the policy's glances if its family has them, and its decision in the last state."""
    belief, view = enter(networks, model, start)
    past = jax.tree.map(lambda x: x[:, networks.lead_in : -1], start.rows)
    recall, led_there = networks.family.recall, start.rows.action[:, max(networks.lead_in - 1, 0) : -1]
    _, memory = networks.decide(policy, past.tokens, past.first, view, legal, recall(None, led_there[:, :-1]))
    memory = recall(memory, led_there[:, -1:])

    def step(carry: tuple[Belief, Recurrence], uniform: Array) -> tuple[tuple[Belief, Recurrence], Tree]:
        belief, memory = carry
        view = networks.see(model, *belief.history, belief.game, belief.known)
        glance = networks.family.glance(view)
        kept = None if glance is None else Glances(*belief.history.present, glance, memory)
        decision, memory = networks.decide(policy, *belief.history.present, view, legal, memory)
        action = rl.sample(decision.log_probs[:, 0], uniform[:, 0])
        belief, dreamt = advance(networks, model, belief, view, action, uniform[:, 1:])
        return (belief, recall(memory, action[:, None])), (dreamt, kept)

    (belief, memory), (dream, glances) = jax.lax.scan(step, (belief, memory), swap(noise))
    view = networks.see(model, *belief.history, belief.game, belief.known)
    last, _ = networks.decide(policy, *belief.history.present, view, legal, memory)
    return swap(dream), glances, last


def swap(tree: Tree) -> Tree:
    """Between batch first and time first, which a scan wants."""
    return jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), tree)
