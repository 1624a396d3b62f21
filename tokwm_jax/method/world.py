"""One game's world model and policy as pure functions, for a user's own `jit`, `vmap`, `scan` and `grad`."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.core import reward_scale, rl
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.replay import Rows
from tokwm_jax.core.types import Game, Key, Metrics, Task, Tree, Values
from tokwm_jax.method import adapters, imagination
from tokwm_jax.method.agent import Params
from tokwm_jax.method.config import MethodConfig
from tokwm_jax.method.imagination import Belief, History
from tokwm_jax.method.model_learning import ModelLearner, Windows
from tokwm_jax.method.networks import Networks
from tokwm_jax.models.family import Recurrence, View
from tokwm_jax.nets.decisions import Decision

WorldParams = dict[str, Tree]  # "tokenizer", "model", "policy", and each game's "reward_unit"
Result = TypeVar("Result")


class State(NamedTuple):
    """A batch of rollouts at their present frames. Every array has a row for each, whatever the family."""

    history: History
    model: Recurrence
    policy: Recurrence

    @property
    def tokens(self) -> Array:
        """Of the present frames, [B, K]."""
        return self.history.tokens[..., -1, :]


class Outcome(NamedTuple):
    """Of one imagined step, [B]."""

    reward: Array  # expected, in the game's points
    done: Array  # the probability that the episode ends


class Trajectory(NamedTuple):
    """Imagined rollouts, [B, H] unless marked. They go on whatever `done` says."""

    action: Array
    reward: Array
    done: Array
    tokens: Array  # [B, H, K], of the frame that follows
    log_probs: Array  # [B, H, A], over the game's own actions
    value: Array  # [B, H + 1], in the game's points
    log_variance: Array  # [B, H + 1], of that value


def parameters(config: MethodConfig, params: Params, task: Task) -> WorldParams:
    """From an agent's, with its adapter merged into the model."""
    game, known = jnp.asarray(task.game)[None], jnp.asarray(task.known)[None]
    return {
        "tokenizer": params.tokenizer,
        "model": adapters.assemble(adapters.make(config), params.frozen, params.plastic, game, known),
        "policy": params.policy,
        "reward_unit": reward_scale.divisors(params.scale, config.targets.scale_floor),
    }


def _require(name: str, array: Array, shape: tuple[int | str, ...], kind: type = jnp.integer) -> None:
    """A letter in `shape` stands for any size but 0."""
    pairs = zip(array.shape, shape, strict=False)
    fits = all(size > 0 if isinstance(wanted, str) else size == wanted for size, wanted in pairs)
    if array.ndim != len(shape) or not fits or (array.size and not jnp.issubdtype(array.dtype, kind)):
        wanted = f"{kind.__name__} [{', '.join(map(str, shape))}]"
        raise InputError(f"{name} must be {wanted}, got {array.dtype} {list(array.shape)}")


def _flags(name: str, values: Values, shape: tuple[int, ...]) -> Array:
    flags = jnp.asarray(values, bool)
    _require(name, flags, shape, np.bool_)
    return flags


class World:
    """It holds `params`, but its functions read only those that they are given.

    An action is an index into the game's own actions. B is the batch, and T is time.
    """

    def __init__(
        self, config: MethodConfig, networks: Networks, game: Game, task: Task, params: WorldParams
    ) -> None:
        self.params, self.actions = params, len(game.ids)
        self._config, self._networks, self._task, self._ids = config, networks, task, game.ids
        self._learner = ModelLearner(networks, config.adapt, config.targets)
        self._one_row = networks.model_state_shapes(1), networks.policy_state_shapes(1)

    def tokenize(self, params: WorldParams, frames: Values) -> Array:
        """uint8 [..., height, width, 3] to tokens [..., K]."""
        return self._networks.tokenize_any(params["tokenizer"], frames)

    def decode(self, params: WorldParams, tokens: Values) -> Array:
        """Tokens [..., K] to uint8 [..., height, width, 3]."""
        return self._networks.decode_any(params["tokenizer"], tokens)

    def reward_unit(self, params: WorldParams) -> Array:
        """The points of a typical reward, which the networks count as 1."""
        return jnp.asarray(params["reward_unit"])[self._task.game]

    def blank(self, batch: int) -> State:
        """For players that have seen nothing. The frame that they `observe` next must be `first`."""
        shape = (batch, self._networks.lead_in + 1)
        history = History(
            jnp.zeros((*shape, self._networks.tokenizer.tokens), jnp.int32), jnp.zeros(shape, bool)
        )
        recurrences = jax.tree.map(lambda x: jnp.zeros((batch, *x.shape[1:]), x.dtype), self._one_row)
        return State(history, *recurrences)

    def start(self, params: WorldParams, frames: Values, actions: Values) -> State:
        """At the last of the frames [B, T, height, width, 3]. The actions [B, T - 1] lie between them."""
        _require("frames", jnp.asarray(frames), ("B", "T", *self._config.frame), np.uint8)
        return self.enter(params, self.tokenize(params, frames), actions)

    def enter(self, params: WorldParams, tokens: Values, actions: Values, first: Values = None) -> State:
        """The same from tokens [B, T, K]. `first` [B, T] marks any frames that begin an episode."""
        tokens = jnp.asarray(tokens)
        _require("tokens", tokens, ("B", "T", self._networks.tokenizer.tokens))
        batch, length = tokens.shape[:2]
        led_there = jnp.pad(self._action_ids(actions, (batch, length - 1)), [(0, 0), (1, 0)])
        first = jnp.zeros((batch, length), bool) if first is None else _flags("first", first, (batch, length))

        def one_frame(state: State, row: tuple[Array, Array, Array]) -> tuple[State, None]:
            return self._each_row(functools.partial(self._follow, params), state, *row)

        rows = led_there, tokens.astype(jnp.int32), first.at[:, 0].set(True)
        return jax.lax.scan(one_frame, self.blank(batch), imagination.swap(rows))[0]

    def observe(
        self, params: WorldParams, state: State, action: Values, frame: Values, first: Values
    ) -> State:
        """One real step later: `action` [B] led to `frame`, or else that is the `first` of an episode."""
        _require("frame", jnp.asarray(frame), (len(state.tokens), *self._config.frame), np.uint8)
        ids = self._action_ids(action, (len(state.tokens),))
        first = _flags("first", first, ids.shape)
        tokens = self._networks.tokenize_after(params["tokenizer"], frame, first, state.history.tokens)
        row = ids, jnp.asarray(tokens), first
        return self._each_row(functools.partial(self._follow, params), state, *row)[0]

    def decide(self, params: WorldParams, state: State) -> tuple[Array, Array]:
        """The policy's log-probabilities [B, A], and the critic's value [B] in the game's points."""
        decision = self._decision(params, state)
        return decision.log_probs, decision.value

    def step(self, params: WorldParams, state: State, action: Values, key: Key) -> tuple[State, Outcome]:
        """One imagined step later. `key` draws the next frame."""
        ids = self._action_ids(action, (len(state.tokens),))
        noise = jax.random.uniform(key, (len(ids), self._networks.draws))
        return self._each_row(functools.partial(self._dream, params), state, ids, noise)

    def imagine(self, params: WorldParams, state: State, key: Key, horizon: int = 15) -> Trajectory:
        """The policy plays `horizon` steps in the model. Under `jit`, `horizon` must be static."""
        if not isinstance(horizon, int | np.integer) or horizon < 1:
            raise InputError(f"horizon must be a whole number above 0, and static under jit, got {horizon}")

        def one_step(state: State, key: Key) -> tuple[State, tuple[Decision, Array, Outcome, Array]]:
            action_key, frame_key = jax.random.split(key)
            decision = self._decision(params, state)
            action = rl.sample(decision.log_probs, jax.random.uniform(action_key, decision.value.shape))
            state, outcome = self.step(params, state, action, frame_key)
            return state, (decision, action, outcome, state.tokens)

        state, steps = jax.lax.scan(one_step, state, jax.random.split(key, horizon))
        decision, action, outcome, tokens = imagination.swap(steps)
        last = self._decision(params, state)
        value = jnp.concatenate([decision.value, last.value[:, None]], 1)
        log_variance = jnp.concatenate([decision.log_variance, last.log_variance[:, None]], 1)
        return Trajectory(
            action, outcome.reward, outcome.done, tokens, decision.log_probs, value, log_variance
        )

    def model_loss(
        self,
        params: WorldParams,
        tokens: Values,
        actions: Values,
        rewards: Values,
        first: Values,
        terminal: Values,
        key: Key | None = None,
    ) -> tuple[Array, Metrics]:
        """Eq. 9 and its terms, on real play [B, T]. An action's reward and end are in the next row.

        `key` turns dropout on.
        """
        tokens, lead_in = jnp.asarray(tokens), self._networks.lead_in
        _require("tokens", tokens, ("B", "T", self._networks.tokenizer.tokens))
        batch, length = shape = tokens.shape[:2]
        if length < 2:
            raise InputError("the model's loss needs at least two rows of play")
        first = _flags("first", first, shape).at[:, 0].set(True)
        terminal = _flags("terminal", terminal, shape)
        rewards = jnp.asarray(rewards, jnp.float32)
        _require("rewards", rewards, shape, np.floating)
        rows = Rows(tokens, self._action_ids(actions, shape), rewards, first, terminal, terminal)
        padded = jax.tree.map(lambda x: jnp.concatenate([x[:, :1].repeat(lead_in, 1), x], 1), rows)
        windows = Windows(padded, *self._told(batch))

        units = jnp.asarray(params["reward_unit"])
        scale = reward_scale.RewardScale(magnitude=units, weight=jnp.ones_like(units))
        keys = None if key is None else jax.random.split(key, batch)
        prediction, outcome = self._learner.predict(params["model"], scale, windows, keys)
        happened = ~outcome.first  # no action leads to an episode's first frame
        terms = self._learner.all_terms(prediction, outcome)
        count = jnp.maximum(happened.sum(), 1)
        means = {name: jnp.where(happened, term, 0).sum() / count for name, term in terms.items()}
        own, figures = self._learner.own_loss(params["model"], windows)
        return self._learner.weighted(means) + own, means | figures

    def _action_ids(self, actions: Values, shape: tuple[int, ...]) -> Array:
        """The networks number actions as ALE does."""
        is_traced = isinstance(actions, jax.core.Tracer)
        given: Values = actions if is_traced else np.asarray(actions)
        _require("actions", given, shape)
        if not is_traced and given.size and not 0 <= given.min() <= given.max() < self.actions:
            raise InputError(f"actions must be from 0 to {self.actions - 1}")
        return jnp.asarray(self._ids)[jnp.asarray(given, jnp.int32)]

    def _told(self, batch: int) -> tuple[Array, Array]:
        """Each row's game, and whether it is known."""
        return jnp.full(batch, self._task.game), jnp.full(batch, self._task.known)

    def _decision(self, params: WorldParams, state: State) -> Decision:
        """In the user's terms."""
        decision = self._each_row(lambda own: (own, self._look(params, own)[1]), state)[1]
        unit = self.reward_unit(params)
        log_variance = decision.log_variance + 2 * jnp.log(unit)
        return Decision(decision.log_probs[:, self._ids], unit * decision.value, log_variance)

    def _look(self, params: WorldParams, state: State) -> tuple[View, Decision, Recurrence]:
        """At the present frame: its view, the policy's decision, and its memory afterwards."""
        batch = len(state.tokens)
        view = self._networks.see(params["model"], *state.history, *self._told(batch))
        legal = jnp.tile(self._task.legal, (batch, 1))
        decision, memory = self._networks.decide(
            params["policy"], *state.history.present, view, legal, state.policy
        )
        return view, jax.tree.map(lambda x: x[:, 0], decision), memory

    def _follow(
        self, params: WorldParams, state: State, ids: Array, tokens: Array, first: Array
    ) -> tuple[State, None]:
        view, _, memory = self._look(params, state)
        memory = self._networks.family.recall(memory, ids[:, None])
        present, was_first = state.history.present
        _, recurrence = self._networks.predict(
            params["model"], present, ids[:, None], was_first, view, state.model
        )
        return State(state.history.push(tokens, first), recurrence, memory), None

    def _dream(self, params: WorldParams, state: State, ids: Array, noise: Array) -> tuple[State, Outcome]:
        view, _, memory = self._look(params, state)
        memory = self._networks.family.recall(memory, ids[:, None])
        belief = Belief(state.history, state.model, *self._told(len(ids)))
        belief, dream = imagination.advance(self._networks, params["model"], belief, view, ids, noise)
        done = self._config.targets.done_probability(dream.done_logit)
        return State(belief.history, belief.state, memory), Outcome(
            self.reward_unit(params) * dream.reward, done
        )

    def _each_row(
        self, function: Callable[..., tuple[State, Result]], state: State, *rows: Array
    ) -> tuple[State, Result]:
        """A family may keep one counter for a whole batch, but a search mixes rollouts of unlike ages.

        So a `State` has that counter for each row, and such a family is given each row as a batch of one.
        """
        if all(x.ndim for x in jax.tree.leaves(self._one_row)):
            return function(state, *rows)

        def alone(own: State, *row: Array) -> tuple[State, Result]:
            history, given = jax.tree.map(lambda x: x[None], (own.history, row))
            recurrences = jax.tree.map(lambda x, like: x.reshape(like.shape), own[1:], self._one_row)
            result = function(State(history, *recurrences), *given)
            return jax.tree.map(lambda x: x[0] if x.ndim else x, result)

        return jax.vmap(alone)(state, *rows)
