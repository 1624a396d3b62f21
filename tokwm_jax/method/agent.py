"""Stage 2, Algorithm 2: collect, update the model on real data, update the policy in imagination."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.core import devices, replay, reward_scale, rl, streams
from tokwm_jax.core.types import (
    NUM_ACTIONS,
    Abilities,
    AgentState,
    Game,
    Key,
    Metrics,
    Rollout,
    Step,
    Task,
    Tree,
    Values,
)
from tokwm_jax.method import adapters, objectives
from tokwm_jax.method.config import MethodConfig
from tokwm_jax.method.imagination import History
from tokwm_jax.method.model_learning import ModelBatch, ModelLearner, ModelLoss, ModelState
from tokwm_jax.method.networks import Networks
from tokwm_jax.method.policy_learning import PolicyBatch, PolicyLearner, PolicyLoss, PolicyState
from tokwm_jax.method.pretrained import Weights
from tokwm_jax.models.family import Recurrence
from tokwm_jax.runtime import hosts
from tokwm_jax.tokenizers.protocol import Stretches


class Params(NamedTuple):
    tokenizer: Tree  # frozen
    frozen: Tree  # the model's frozen part
    plastic: Tree  # adapters, heads and the task module
    policy: Tree
    scale: reward_scale.RewardScale


class Optimisers(NamedTuple):
    model: Tree
    policy: Tree


class Learning(NamedTuple):
    """What a round of updates changes."""

    model: ModelState
    policy: PolicyState


class Round(NamedTuple):
    """[B, updates]: the batch comes first, because devices split it."""

    model: ModelBatch
    policy: PolicyBatch


class Carry(NamedTuple):
    history: History
    cache: Recurrence


class Extras(NamedTuple):
    tokens: Array
    sigma: Array
    log_prob: Array
    novel: Array  # whether the frame holds something that the tokenizer could add a code for


class Actor(NamedTuple):
    """All that choosing an action reads of the parameters. Passing no more keeps the call cheap."""

    task_module: Tree
    policy: Tree


class Choice(NamedTuple):
    action: Array
    carry: Carry
    sigma: Array  # the critic's
    log_prob: Array  # of the action


def initial_params(config: MethodConfig, networks: Networks, weights: Weights, key: Key) -> Params:
    """Algorithm 2, line 1: a fresh policy, and adapters on the pretrained model."""
    adapter_key, policy_key = jax.random.split(key)
    frozen, plastic = adapters.split(
        adapters.make(config), weights.model, adapter_key, networks.family.fixed_parts
    )
    return Params(weights.tokenizer, frozen, plastic, networks.init_policy(policy_key), weights.scale)


def param_shapes(config: MethodConfig, networks: Networks, weights: Weights) -> Params:
    """Of `initial_params`. `weights` may be shapes too."""
    build = functools.partial(initial_params, config, networks)
    return jax.eval_shape(build, weights, streams.key(0, "shapes"))


def _priority(sigma: Array) -> np.ndarray:
    """A diverged critic must not break the sampling: its loss stops the run, with the better message."""
    return np.nan_to_num(np.asarray(sigma), nan=1.0)


def _side_by_side(batches: Tree, count: int) -> Tree:
    """From `count` batches end to end, to [B, count]."""
    return jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[1:]).swapaxes(0, 1), batches)


class WorldModelAgent:
    abilities = Abilities(mixed_batches=True, overlap=True, replicated=True)

    def __init__(
        self, config: MethodConfig, games: Sequence[Game], weights: Weights, envs: int, steps: int
    ) -> None:
        """Over all hosts, `envs` play any one game for at most `steps`, which bounds the replay."""
        self.config, self._weights = config, weights
        self.networks, self.adapter = Networks(config, len(games)), adapters.make(config)
        self._replay_shape = (
            len(games),
            hosts.share(envs),
            min(steps, config.replay_capacity) // envs,
            self.networks.tokenizer.tokens,
        )
        self.modes: tuple[str, ...] = (
            ("aware", "agnostic") if config.conditioner.id_dropout < 1 else ("agnostic",)
        )
        legal = np.stack([game.legal for game in games])
        self.model_learner = ModelLearner(self.networks, config.adapt, config.targets, self.adapter)
        self.policy_learner = PolicyLearner(config.imagine, objectives.make(config, self.networks, legal))
        self._compiled_act, self.compiled_update = jax.jit(self.decide), devices.parallel(self.update)
        self.compiled_tokenize = jax.jit(self.networks.tokenize)
        self._state_shapes = functools.cache(self.networks.policy_state_shapes)

    def initial_params(self, weights: Weights, key: Key) -> Params:
        return initial_params(self.config, self.networks, weights, key)

    def initial_optimisers(self, params: Params) -> Optimisers:
        model, policy = self.model_learner.optimiser, self.policy_learner.optimiser
        return Optimisers(model.init(params.plastic), policy.init(params.policy))

    def empty_replay(self) -> replay.Replay:
        return replay.empty(*self._replay_shape)

    def init(self, key: Key) -> AgentState:
        def build(weights: Weights, key: Key) -> tuple[Params, Optimisers]:
            return (params := self.initial_params(weights, key)), self.initial_optimisers(params)

        params, optimisers = jax.jit(build)(self._weights, key)
        return AgentState(params, optimisers, self.empty_replay())

    @property
    def single(self) -> "WorldModelAgent":
        """With `view`, one model and policy for a game. `Experts` has several to choose from."""
        return self

    def view(self, params: Params, game: int) -> Params:
        return params

    def initial_carry(self, batch: int) -> Carry:
        # Zeros will do: the first frame is `first`, which hides all that lies before it.
        cache = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), self._state_shapes(batch))
        shape = (batch, self.networks.lead_in + 1)
        tokens: Values = np.zeros((*shape, self.networks.tokenizer.tokens), np.int32)
        first: Values = np.zeros(shape, bool)
        return Carry(History(tokens, first), cache)

    def act(
        self, params: Params, carry: Carry, step: Step, task: Task, key: Key
    ) -> tuple[Array, Carry, Extras]:
        actor = Actor(adapters.task_module(params.frozen, params.plastic), params.policy)
        tokenizer, frame = self.perceive(params.tokenizer, carry, step)
        return self._compiled_act(tokenizer, actor, carry, frame, step.first, task, key)

    def perceive(self, tokenizer: Tree, carry: Carry, step: Step) -> tuple[Tree, Values]:
        """The weights and frames for a compiled call. A tracker runs first, and gives None and the tokens."""
        if not self.networks.tracker:
            return tokenizer, step.frame
        return None, self.networks.tokenize_after(tokenizer, step.frame, step.first, carry.history.tokens)

    def decide(
        self, tokenizer: Tree, actor: Actor, carry: Carry, frame: Array, first: Array, task: Task, key: Key
    ) -> tuple[Array, Carry, Extras]:
        tokens = frame if tokenizer is None else self.networks.tokenize(tokenizer, frame)
        choice = self.choose(actor, carry, tokens, first, task, key)
        novel = self.networks.tokenizer.novel(tokenizer, frame, tokens)
        return choice.action, choice.carry, Extras(tokens, choice.sigma, choice.log_prob, novel)

    def choose(self, actor: Actor, carry: Carry, tokens: Array, first: Array, task: Task, key: Key) -> Choice:
        task_module, policy = actor
        game, known = (jnp.broadcast_to(x, first.shape) for x in (task.game, task.known))
        legal = jnp.broadcast_to(task.legal, (len(first), NUM_ACTIONS))
        known &= "aware" in self.modes
        history = carry.history.push(tokens, first)
        view = self.networks.see(task_module, *history, game, known)
        decision, cache = self.networks.decide(
            policy, tokens[:, None], first[:, None], view, legal, carry.cache
        )
        action = rl.sample(decision.log_probs[:, 0], jax.random.uniform(key, first.shape))
        log_prob = jnp.take_along_axis(decision.log_probs[:, 0], action[:, None], 1)[:, 0]
        cache = self.networks.family.recall(cache, action[:, None])
        return Choice(action, Carry(history, cache), decision.sigma[:, 0], log_prob)

    def sample(
        self, store: replay.Replay, game: int, rng: np.random.Generator
    ) -> tuple[replay.Places | None, Round]:
        """All the batches of a round, and where its start states lie."""
        adapt, imagine = self.config.adapt, self.config.imagine
        games = {"all": replay.favouring(store, game, self.config.current_share), "current": np.array([game])}
        model = self.model_learner.sample(store, games[adapt.games], rng, adapt.updates)
        places, policy = self.policy_learner.sample(store, games[imagine.games], rng, imagine.updates)
        return places, Round(_side_by_side(model, adapt.updates), _side_by_side(policy, imagine.updates))

    def update(
        self,
        batches: Round,
        state: Learning,
        frozen: Tree,
        progress: Array,
        key: Key,
        model_also: ModelLoss | None = None,
        policy_also: PolicyLoss | None = None,
    ) -> tuple[Learning, Metrics, Array | None]:
        """A round: the model's updates, then the policy's, each with any further loss that it is given.

        Also gives each start state's new priority.
        """
        model_batches, policy_batches = jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), batches)
        model_key, policy_key = jax.random.split(key)
        factor = 1 - self.config.adapt.fall * progress

        def update_model(state: ModelState, given: tuple[ModelBatch, Key]) -> tuple[ModelState, Metrics]:
            return self.model_learner.step(given[0], state, frozen, given[1], factor, model_also)

        keys = jax.random.split(model_key, self.config.adapt.updates)
        model, model_metrics = jax.lax.scan(update_model, state.model, (model_batches, keys))

        def update_policy(state: PolicyState, given: tuple[PolicyBatch, Key]) -> tuple[PolicyState, Tree]:
            fixed = objectives.Model(frozen, model.plastic, model.scale), progress
            state, metrics, sigma = self.policy_learner.step(given[0], state, *fixed, given[1], policy_also)
            return state, (metrics, sigma)

        keys = jax.random.split(policy_key, self.config.imagine.updates)
        policy, (policy_metrics, sigma) = jax.lax.scan(update_policy, state.policy, (policy_batches, keys))
        logged = {"model": model_metrics, "policy": policy_metrics}
        means = {
            f"{part}/{name}": x.mean() for part, metrics in logged.items() for name, x in metrics.items()
        }
        return Learning(model, policy), means, sigma

    def _grow(self, params: Params, frames: np.ndarray, tokens: Tree, share: float) -> tuple[Params, Tree]:
        """Gives codes to what is new in the frames [B, T], on all hosts alike, and tokenizes them again."""
        own = frames.reshape(-1, *frames.shape[2:])
        seen = np.concatenate(hosts.gather(own)).astype(np.uint8)
        if (grown := self.networks.tokenizer.grow(params.tokenizer, seen, share)) is None:
            return params, tokens
        tokenizer, fixed = devices.replicate((grown, self.networks.family.fixed(grown)))
        tokens = np.asarray(self.compiled_tokenize(grown, own)).reshape(tokens.shape)
        return params._replace(tokenizer=tokenizer, frozen=params.frozen | fixed), tokens

    def _study(self, params: Params, play: Stretches, tokens: np.ndarray, turn: int) -> Params:
        """Lets the tracker learn from a rollout, on all hosts alike."""
        assert self.networks.tracker
        play, tokens = jax.tree.map(hosts.joined, (play, tokens))
        weights = devices.first_copy(params.tokenizer)
        if not (changed := self.networks.tracker.study(weights, play, tokens, turn)):
            return params
        fixed = self.networks.family.fixed(weights | changed)
        changed, fixed = devices.replicate((changed, fixed))
        return params._replace(tokenizer=params.tokenizer | changed, frozen=params.frozen | fixed)

    def learn(
        self,
        state: AgentState,
        rollout: Rollout,
        task: Task,
        progress: float,
        key: Key,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> tuple[AgentState, Metrics]:
        game, written = int(task.game), state.host.written
        begun = np.flatnonzero(written).max(initial=game) + 1  # rows are in the order of play
        share = begun / len(written)
        state = state._replace(params=self.record(state.params, state.host, rollout, game, share))
        return self.train(state, game, progress, np.random.default_rng(key), meanwhile)

    def record(
        self, params: Params, store: replay.Replay, rollout: Rollout, game: int, share: float
    ) -> Params:
        """Adds the rollout to replay. The tokenizer may first grow, into that `share` of its spare codes."""
        frames, reward, first, last, terminal = (x[:, : rollout.actions.shape[1]] for x in rollout.steps)
        extras, tokens = rollout.extras, rollout.extras.tokens
        if self.networks.tracker:
            turn = int(store.written[game]) // first.shape[1]
            params = self._study(params, Stretches(frames, rollout.actions, first), tokens, turn)
        elif self.networks.tokenizer.features and hosts.gather(extras.novel.any()).any():
            params, tokens = self._grow(params, frames, tokens, share)
        rows = replay.Rows(tokens, rollout.actions, reward, first, last, terminal)
        replay.add(store, game, rows, _priority(extras.sigma), extras.log_prob)
        return params

    def train(
        self,
        state: AgentState,
        game: int,
        progress: float,
        rng: np.random.Generator,
        meanwhile: Callable[[], None],
        update: Callable[..., Tree] | None = None,
    ) -> tuple[AgentState, Metrics]:
        """One compiled call, during which `meanwhile` runs. The metrics stay on the device."""
        params, optimisers, store = state
        places, batches = self.sample(store, game, hosts.own_generator(rng))

        if progress == 0 and hasattr(self.adapter, "begin_game"):
            plastic = adapters.begin_game(self.adapter, devices.first_copy(params.plastic), jnp.int32(game))
            params = params._replace(plastic=devices.replicate(plastic))
        learning = Learning(
            ModelState(params.plastic, optimisers.model, params.scale),
            PolicyState(params.policy, optimisers.policy),
        )
        (model, policy), metrics, sigma = (update or self.compiled_update)(
            batches, learning, params.frozen, np.float32(progress), streams.draw_key(rng)
        )
        meanwhile()
        if self.config.imagine.prioritised and places:
            replay.set_priority(store, places, hosts.own_rows(_priority(sigma).T).T.ravel())
        params = params._replace(plastic=model.plastic, policy=policy.policy, scale=model.scale)
        return AgentState(params, Optimisers(model.optimiser, policy.optimiser), store), metrics
