"""Retention without stored play: `rehearsal.starts`. Not part of the paper.

When a game ends, its replay gives way to a few start states, and the agent is copied as a teacher. From those
states the teacher dreams, and the agent's model and policy go on imitating it there.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.core import devices, replay, rl
from tokwm_jax.core.types import AgentState, Game, Key, Metrics, Rollout, Task, Tree
from tokwm_jax.method import adapters, imagination, losses, objectives
from tokwm_jax.method.agent import Learning, Round, WorldModelAgent
from tokwm_jax.method.config import MethodConfig
from tokwm_jax.method.model_learning import Windows, one_in
from tokwm_jax.method.objectives import Model
from tokwm_jax.method.pretrained import Weights
from tokwm_jax.nets.decisions import Decision
from tokwm_jax.runtime import hosts

MODEL_EVERY = 8  # one dream in this many also teaches the model, whose steps cost far more


class Teacher(NamedTuple):
    plastic: Tree
    policy: Tree


class Kept(NamedTuple):
    """Written in place."""

    replay: replay.Replay  # of the game being played
    starts: replay.Rows  # [G, starts, the lead-in and context]
    ended: np.ndarray  # bool [G]


class Rehearsing(WorldModelAgent):
    def __init__(
        self, config: MethodConfig, games: Sequence[Game], weights: Weights, envs: int, steps: int
    ) -> None:
        super().__init__(config, games, weights, envs, steps)
        self._dreams = objectives.Imagined(config, self.networks, np.stack([game.legal for game in games]))
        self._length = self.networks.lead_in + self.networks.family.context
        self._compiled_rehearse = devices.parallel(self.rehearse)

    def init(self, key: Key) -> AgentState:
        params, optimisers, store = super().init(key)
        games, count = len(store.written), hosts.share(self.config.rehearsal.starts)
        starts = replay.empty(games, count, self._length, self.networks.tokenizer.tokens).rows
        kept = Kept(store, starts, np.zeros(games, bool))
        return AgentState(params, (optimisers, Teacher(params.plastic, params.policy)), kept)

    def _keep(self, kept: Kept, game: int, rng: np.random.Generator) -> None:
        """The replay holds that game alone."""
        places = replay.start_places(kept.replay, np.full(kept.starts.first.shape[1], game), 0, rng)
        for stored, rows in zip(kept.starts, replay.windows(kept.replay, places, self._length), strict=True):
            stored[game] = rows
        kept.ended[game] = True
        replay.clear(kept.replay)

    def _starts(self, kept: Kept, games: np.ndarray, rng: np.random.Generator) -> Windows:
        game = replay.balanced(games, hosts.share(self.config.rehearsal.batch), rng)
        drawn = rng.integers(kept.starts.first.shape[1], size=len(game))
        known = rng.random(len(game)) >= self.config.conditioner.id_dropout
        return Windows(jax.tree.map(lambda x: x[game, drawn], kept.starts), game, known)

    def rehearse(
        self,
        batches: tuple[Round, Windows],
        teacher: Teacher,
        state: Learning,
        frozen: Tree,
        progress: Array,
        key: Key,
    ) -> tuple[Learning, Metrics, Array | None]:
        """A round of updates, which all share one batch of the teacher's dreams."""
        config, networks = self.config, self.networks
        own, start = batches
        key, dream_key = jax.random.split(key)
        legal = jnp.asarray(self._dreams.legal)[start.game]
        noise = devices.uniform(dream_key, (len(legal), config.rehearsal.horizon, 1 + networks.draws))
        weights = adapters.assemble(self.adapter, frozen, teacher.plastic, start.game, start.known)
        dream = imagination.imagine(networks, weights, teacher.policy, start, legal, noise)
        done = config.targets.done_probability(dream.done_logit)
        alive = rl.soft_discounts(done, config.imagine.discount, config.imagine.stop_threshold)[1]

        def decisions(plastic: Tree, policy: Tree) -> Decision:
            decided = self._dreams.review(adapters.task_module(frozen, plastic), policy, start, dream, legal)
            return jax.tree.map(lambda x: x[:, :-1], decided)

        taught = decisions(*teacher)

        def policy_loss(model: Model, policy: Tree) -> tuple[Array, Metrics]:
            value = devices.masked_mean(losses.imitation(taught, decisions(model.plastic, policy)), alive)
            return config.rehearsal.weight * value, {"imitation_loss": value}

        few = one_in(MODEL_EVERY, (start, dream, alive))
        return self.update(
            own, state, frozen, progress, key, self._model_loss(frozen, teacher, *few), policy_loss
        )

    def _model_loss(
        self, frozen: Tree, teacher: Teacher, start: Windows, dream: imagination.Dream, alive: Array
    ) -> Callable[[Tree], tuple[Array, Metrics]]:
        """Keeps the model fit to be the next teacher, and its family's own parts as they were."""
        networks, rows, lead_in, steps = self.networks, start.rows, self.networks.lead_in, alive.shape[1]
        tokens = jnp.concatenate([rows.tokens, dream.tokens[:, :-1]], 1)
        first = jnp.pad(rows.first, [(0, 0), (0, steps - 1)])
        actions = jnp.concatenate([rows.action[:, :-1], dream.action], 1)
        following = jnp.concatenate([rows.tokens[:, lead_in + 1 :], dream.tokens], 1)
        given = tokens[:, lead_in:], actions[:, lead_in:], first[:, lead_in:]
        opening = networks.family.opening(actions[:, :lead_in])

        def predict(plastic: Tree) -> tuple[Array, Array]:
            model = adapters.assemble(self.adapter, frozen, plastic, start.game, start.known)
            view = networks.see(model, tokens, first, start.game, start.known)
            prediction, _ = networks.predict(model, *given, view, opening)
            surprise = losses.token_loss(prediction.frame, following)
            heads = jnp.stack([prediction.reward, jax.nn.sigmoid(prediction.done_logit)], -1)
            outputs = jnp.concatenate([heads, *networks.family.rehearsed(view)], -1)
            return surprise[:, -steps:], outputs[:, -steps:]

        _, taught = predict(teacher.plastic)

        def loss(plastic: Tree) -> tuple[Array, Metrics]:
            surprise, outputs = predict(plastic)
            value = devices.masked_mean(surprise + jnp.square(outputs - taught).sum(-1), alive)
            return value, {"imitation_loss": value}

        return loss

    def learn(
        self,
        state: AgentState,
        rollout: Rollout,
        task: Task,
        progress: float,
        key: Key,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> tuple[AgentState, Metrics]:
        params, (optimisers, teacher), kept = state
        rng, game = np.random.default_rng(key), int(task.game)
        for before in set(np.flatnonzero(kept.replay.written).tolist()) - {game}:
            self._keep(kept, before, hosts.own_generator(rng))
            teacher = Teacher(params.plastic, params.policy)
        earlier = np.setdiff1d(np.flatnonzero(kept.ended), game)
        share = (earlier.max(initial=game) + 1) / len(kept.ended)
        params = self.record(params, kept.replay, rollout, game, share)

        def rehearse(
            starts: Windows, batches: Round, *shared: Tree
        ) -> tuple[Learning, Metrics, Array | None]:
            return self._compiled_rehearse((batches, starts), teacher, *shared)

        update = None
        if len(earlier):
            update = functools.partial(rehearse, self._starts(kept, earlier, hosts.own_generator(rng)))
        given = AgentState(params, optimisers, kept.replay)
        (params, optimisers, _), metrics = self.train(given, game, progress, rng, meanwhile, update)
        return AgentState(params, (optimisers, teacher), kept), metrics
