"""The trained model and policy one step at a time, for a person or a program to drive."""

import copy
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.core import devices, reward_scale, rl
from tokwm_jax.core.types import Task, Tree
from tokwm_jax.method import adapters, imagination
from tokwm_jax.method.experts import Dreaming
from tokwm_jax.method.imagination import Belief, History
from tokwm_jax.models.family import Recurrence


class Moment(NamedTuple):
    """One rollout's present. It is a value: keep it, to branch from it later."""

    belief: Belief
    memory: Recurrence  # the policy's
    legal: Array

    @property
    def tokens(self) -> np.ndarray:
        return np.asarray(self.belief.history.tokens)[0, -1]


class Forecast(NamedTuple):
    """Of one step. Reward and value are in the game's own points."""

    action: int
    reward: float
    termination: float  # its probability
    value: float  # of the state that the step began in


class Simulator:
    def __init__(self, agent: Dreaming, params: Tree) -> None:
        self._agent, self._view, self.tokenizer = agent.single, agent.view, agent.networks.tokenizer
        self._hold(params)
        networks = agent.networks
        self._decode = jax.jit(networks.decode)
        self._tokenize = networks.tokenize_any if networks.tracker else jax.jit(networks.tokenize_any)
        self._cache = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), agent.networks.model_state_shapes(1))
        self._advance = jax.jit(self._step)

    def _hold(self, params: Tree) -> None:
        self._params = params
        self._parts: dict[tuple[int, bool], tuple[Tree, Tree, float]] = {}  # by game, and whether it is known

    def of(self, params: Tree) -> "Simulator":
        """With other weights, and nothing to compile again."""
        other = copy.copy(self)
        other._hold(params)
        return other

    def tokenize(self, frames: np.ndarray) -> np.ndarray:
        return np.asarray(self._tokenize(self._params.tokenizer, frames))

    def decode(self, tokens: np.ndarray) -> np.ndarray:
        with devices.products(self._agent.config.precision):
            frames = np.asarray(self._decode(self._params.tokenizer, tokens))
        return np.rint(frames.clip(0, 1) * 255).astype(np.uint8)

    def begin(self, frame: np.ndarray, task: Task) -> Moment:
        """At the first frame of an episode."""
        history, memory = self._agent.initial_carry(1)
        game, known, legal = (jnp.asarray(x)[None] for x in task)
        moment: Tree = Moment(
            Belief(history, self._cache, game, known & ("aware" in self._agent.modes)), memory, legal
        )
        return self.correct(devices.on_first_device(moment), frame, first=True)

    def correct(self, moment: Moment, frame: np.ndarray, first: bool = False) -> Moment:
        """The same moment, with a real frame in the place of the dreamed one."""
        tokens, flags = map(np.array, moment.belief.history)
        flags[:, -1] = first
        if tracker := self._agent.networks.tracker:
            tokens[:, -1] = tracker.follow(self._params.tokenizer, frame[None], tokens[:, -2], flags[:, -1])
        else:
            tokens[:, -1] = self.tokenize(frame[None])
        history = devices.on_first_device(History(*map(jnp.asarray, (tokens, flags))))
        return moment._replace(belief=moment.belief._replace(history=history))

    def step(self, moment: Moment, action: int | None, rng: np.random.Generator) -> tuple[Moment, Forecast]:
        """Dreams the outcome of `action`, or of the policy's own choice."""
        given = np.int32(-1 if action is None else action)
        noise = rng.random((1, 1 + self._agent.networks.draws), np.float32)
        with devices.products(self._agent.config.precision):
            model, policy, points = self._for(moment.belief)
            after, figures = self._advance(model, policy, moment, given, noise)
        taken, reward, termination, value = np.asarray(figures).tolist()
        return after, Forecast(int(taken), points * reward, termination, points * value)

    def _for(self, belief: Belief) -> tuple[Tree, Tree, float]:
        """The model, the policy, and the game's points in a scaled reward."""
        game, known = int(belief.game[0]), bool(belief.known[0])
        if (game, known) not in self._parts:
            params = self._view(self._params, game)
            model = adapters.assemble(
                self._agent.adapter, params.frozen, params.plastic, belief.game, belief.known
            )
            points = reward_scale.divisors(params.scale, self._agent.config.targets.scale_floor)[game]
            self._parts[game, known] = model, params.policy, float(points)
        return self._parts[game, known]

    def _step(
        self, model: Tree, policy: Tree, moment: Moment, given: Array, noise: Array
    ) -> tuple[Moment, Array]:
        networks, targets = self._agent.networks, self._agent.config.targets
        belief, memory, legal = moment
        view = networks.see(model, *belief.history, belief.game, belief.known)
        decision, memory = networks.decide(policy, *belief.history.present, view, legal, memory)
        action = jnp.where(given < 0, rl.sample(decision.log_probs[:, 0], noise[:, 0]), given)
        belief, dream = imagination.advance(networks, model, belief, view, action, noise[:, 1:])
        memory = networks.family.recall(memory, action[:, None])
        done = targets.done_probability(dream.done_logit)
        return Moment(belief, memory, legal), jnp.concatenate([action, dream.reward, done, decision.value[0]])
