"""`adapt.mode=per_game` and `mixture`: an expert for each game, on one frozen trunk. Not part of the paper.

An expert is all that the method trains online: LoRA, heads, task module and policy. One learns at a time,
from its own play, so the others stay as they are. `per_game` is told which, and `mixture` asks the router.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.core import devices, replay, reward_scale, settings
from tokwm_jax.core.types import AgentState, Game, Key, Metrics, Rollout, Step, Task, Tree, Values
from tokwm_jax.method import adapters, router, surprise, turns
from tokwm_jax.method.agent import Actor, Carry, Choice, Extras, Params, WorldModelAgent
from tokwm_jax.method.config import MethodConfig
from tokwm_jax.method.model_learning import ModelBatch
from tokwm_jax.method.objectives import Model
from tokwm_jax.method.pretrained import Weights
from tokwm_jax.method.surprise import Forecast, Transitions
from tokwm_jax.method.turns import Turn
from tokwm_jax.runtime import hosts

# A game's first steps show little, so unrelated experts nearly tie on them, and chance would pick one.
KINSHIP = 2.0  # an earlier expert is copied only if the pretrained model's loss is this many times its own


class Expert(NamedTuple):
    plastic: Tree
    policy: Tree
    scale: reward_scale.RewardScale
    extent: dict[str, Tree]  # how far the tokenizer had grown, so that later codes change none of its tokens
    memory: router.Memory
    # [G]: its steps in each game, for the viewer and diagnostics. Learning reads only their sum.
    played: Values


class Bank(NamedTuple):
    tokenizer: Tree
    frozen: Tree
    experts: tuple[Expert, ...]


class Seat(NamedTuple):
    """All that acting reads of an expert."""

    extent: dict[str, Tree]
    actor: Actor
    memory: router.Memory


class RoutedCarry(NamedTuple):
    own: Carry
    standing: router.Standing
    actions: Values  # [B, lead-in + 1]: those taken on the frames of its history


RoutedExtras = tuple[Extras, Array]  # with each expert's surprise


def count(config: MethodConfig, games: int) -> int:
    return {"per_game": games, "mixture": config.adapt.experts}.get(config.adapt.mode, 0)


def expert_of(bank: Bank, game: int) -> int:
    """The one that has played it most."""
    return int(np.argmax([np.asarray(expert.played)[game] for expert in bank.experts]))


def source(misfits: np.ndarray) -> int:
    """Which to start from, given their models' losses. The first is the pretrained one."""
    return int(misfits.argmin()) if KINSHIP * misfits.min() < misfits[0] else 0


def _params(bank: Bank, expert: Expert) -> Params:
    return Params(bank.tokenizer, bank.frozen, expert.plastic, expert.policy, expert.scale)


def _model(params: Params) -> Model:
    return Model(params.frozen, params.plastic, params.scale)


@jax.jit
def _transitions(carry: RoutedCarry, tokens: Array, first: Array, reward: Array) -> Transitions:
    """That have just led to these tokens [B, K]."""
    past = carry.own.history
    return Transitions(
        jnp.concatenate([past.tokens, tokens[:, None]], 1),
        jnp.concatenate([past.first, first[:, None]], 1),
        carry.actions,
        reward,
    )


class Experts:
    abilities = WorldModelAgent.abilities

    def __init__(
        self, config: MethodConfig, games: Sequence[Game], weights: Weights, envs: int, steps: int
    ) -> None:
        """`steps` are the most that one expert's turn can last, which bounds the replay."""
        self.told, self.size = config.adapt.mode == "per_game", count(config, len(games))
        self.modes: tuple[str, ...] = ("aware", "agnostic") if self.told else ("agnostic",)
        alone = {"conditioner.id_dropout": 1.0, "adapt.games": "current", "imagine.games": "current"}
        self.single = WorldModelAgent(settings.replace(config, alone), games, weights, envs, steps)
        self.networks, self._weights = self.single.networks, weights
        self._legal = [game.legal for game in games]
        self._compiled_act, self._compiled_misfit = jax.jit(self._act), jax.jit(self._misfit)
        self._compiled_forecasts, self._compiled_surprise = jax.jit(self._forecasts), jax.jit(self._surprise)
        self._fresh_optimisers = jax.jit(self.single.initial_optimisers)

    def initial_params(self, weights: Weights, key: Key) -> Bank:
        params = self.single.initial_params(weights, key)
        tokenizer, games = self.networks.tokenizer, len(self._legal)
        blank = Expert(
            params.plastic,
            params.policy,
            reward_scale.initial(games),  # the pretrained one is found by the id
            self._extent(params.tokenizer),
            router.blank(*tokenizer.gist_size),
            jnp.zeros(games, jnp.int32),
        )
        return Bank(params.tokenizer, params.frozen, (blank,) * self.size)

    def _extent(self, tokenizer: Tree) -> dict[str, Tree]:
        return {name: tokenizer[name] for name in self.networks.tokenizer.extent}

    def init(self, key: Key) -> AgentState:
        bank = jax.jit(self.initial_params)(self._weights, key)
        turn = turns.before_any(self.single.empty_replay())
        return AgentState(bank, self._fresh_optimisers(_params(bank, bank.experts[0])), turn)

    def view(self, bank: Bank, game: int) -> Params:
        """That game's expert, for `single`. It has one reward scale, whichever row is asked for."""
        params = _params(bank, bank.experts[expert_of(bank, game)])
        return params._replace(scale=jax.tree.map(lambda x: jnp.full_like(x, x.sum()), params.scale))

    def initial_carry(self, batch: int) -> RoutedCarry:
        actions = np.zeros((batch, self.networks.lead_in + 1), np.int32)
        return RoutedCarry(self.single.initial_carry(batch), router.level(batch, self.size), actions)

    def _weights_and_rewards(self, model: Model, given: Transitions) -> tuple[Tree, Array]:
        """An expert's model, and the rewards on its own scale."""
        nobody = jnp.zeros(len(given.first), int)
        weights = adapters.assemble(self.single.adapter, model.frozen, model.plastic, nobody, nobody > 0)
        whole = jax.tree.map(jnp.sum, model.scale)
        return weights, given.reward / reward_scale.divisors(whole, self.single.config.targets.scale_floor)

    def _forecasts(self, model: Model, given: Transitions, ids: Array) -> tuple[Forecast, Array]:
        weights, reward = self._weights_and_rewards(model, given)
        return surprise.under_each_action(self.networks, weights, given, ids), reward

    def _surprise(self, model: Model, given: Transitions) -> Array:
        weights, reward = self._weights_and_rewards(model, given)
        return surprise.at_frame_and_reward(surprise.forecast(self.networks, weights, given), reward)

    def model_surprise(self, bank: Bank, index: int, given: Transitions) -> Array:
        """Of that expert, at the frame and at the reward: [B, 2]."""
        return self._compiled_surprise(_model(_params(bank, bank.experts[index])), given)

    def _rivals_surprises(
        self, bank: Bank, carry: RoutedCarry, tokenizer: Tree, frame: Values, step: Step
    ) -> np.ndarray:
        """At the transition to this frame, [B, experts, 2]. The models run only where games look alike."""
        rivals = np.asarray(carry.standing.rivals)
        surprises = np.zeros((*rivals.shape, 2), np.float32)
        if rivals.any():
            tokens = frame if tokenizer is None else self.single.compiled_tokenize(tokenizer, frame)
            given = _transitions(carry, tokens, step.first, step.reward)
            for index in np.flatnonzero(rivals.any(0)).tolist():
                surprises[:, index] = self.model_surprise(bank, index, given)
        return surprises

    def act(
        self, params: Bank, carry: RoutedCarry, step: Step, task: Task, key: Key
    ) -> tuple[Array, RoutedCarry, RoutedExtras]:
        seats = [
            Seat(x.extent, Actor(adapters.task_module(params.frozen, x.plastic), x.policy), x.memory)
            for x in params.experts
        ]
        tokenizer, frame = self.single.perceive(params.tokenizer, carry.own, step)
        if self.told and np.all(task.known):
            surprises = np.zeros((*carry.standing.misfit.shape, 2), np.float32)
        else:
            surprises = self._rivals_surprises(params, carry, tokenizer, frame, step)
        return self._compiled_act(tokenizer, seats, carry, frame, step.first, surprises, task, key)

    def _act(
        self,
        tokenizer: Tree,
        seats: list[Seat],
        carry: RoutedCarry,
        frame: Array,
        first: Array,
        model_surprises: Array,
        task: Task,
        key: Key,
    ) -> tuple[Array, RoutedCarry, RoutedExtras]:
        before = carry.own
        tokens = frame if tokenizer is None else self.networks.tokenize(tokenizer, frame)
        gist = self.networks.tokenizer.gist(tokens)
        surprises = jnp.stack([router.surprise(seat.memory, gist) for seat in seats], 1)
        begun = jnp.stack([seat.memory.usual > 0 for seat in seats])
        standing, chosen = router.route(carry.standing, surprises, model_surprises, first, begun)
        if self.told:
            named = jnp.broadcast_to(task.known & begun[task.game], chosen.shape)
            chosen = jnp.where(named, task.game, chosen)
            standing = standing._replace(rivals=standing.rivals & ~named[:, None])

        def play(seat: Seat) -> Choice:
            """On the tokens that this expert knew."""
            if not seat.extent:
                return self.single.choose(seat.actor, before, tokens, first, task, key)
            grown = jnp.array([(x != tokenizer[name]).any() for name, x in seat.extent.items()]).any()
            own = jax.lax.cond(
                grown, lambda: self.networks.tokenize(tokenizer | seat.extent, frame), lambda: tokens
            )
            return self.single.choose(seat.actor, before, own, first, task, key)

        def take_rows(seat: Seat, rows: Array, choice: Choice) -> Choice:
            # Transposed, the batch is the last axis, over which `rows` broadcasts.
            return jax.tree.map(lambda new, old: jnp.where(rows, new.T, old.T).T, play(seat), choice)

        choice = jax.tree.map(jnp.zeros_like, jax.eval_shape(play, seats[0]))
        for index, seat in enumerate(seats):
            rows = chosen == index
            choice = jax.lax.cond(rows.any(), functools.partial(take_rows, seat, rows), lambda x: x, choice)
        novel = self.networks.tokenizer.novel(tokenizer, frame, tokens)
        extras = Extras(tokens, choice.sigma, choice.log_prob, novel)
        actions = jnp.concatenate([carry.actions[:, 1:], choice.action[:, None]], 1)
        return choice.action, RoutedCarry(choice.carry, standing, actions), (extras, surprises)

    def _misfit(self, params: Params, batch: ModelBatch) -> Array:
        learner, windows = self.single.model_learner, batch.windows
        model = adapters.assemble(
            self.single.adapter, params.frozen, params.plastic, windows.game, windows.known
        )
        losses = learner.terms(*learner.predict(model, params.scale, windows))["token_loss"]
        return jnp.where(windows.rows.first[:, -losses.shape[1] :], 0, batch.weight[:, None] * losses).sum()

    def _opened(self, bank: Bank, index: int, batch: ModelBatch) -> Expert:
        """It starts from the expert whose model best predicts the batch, or else stays blank."""
        blank = bank.experts[index]
        candidates = [blank, *(expert for expert in bank.experts if expert.memory.usual)]
        misfits = [self._compiled_misfit(devices.first_copy(_params(bank, x)), batch) for x in candidates]
        best = candidates[source(hosts.gather(np.array(misfits)).sum(0))]
        return blank._replace(plastic=best.plastic, policy=best.policy)

    def _cross_examine(self, params: Params, turn: Turn, row: int, length: int, usual: float) -> float:
        """Adds to the turn's doubts what its newest `length` steps say. Gives the model's surprise there."""
        envs, ids = turn.replay.priority.shape[1], np.flatnonzero(self._legal[row])
        env, age = np.indices((envs, length)).reshape(2, -1)
        ends = replay.Places(np.full(len(env), row), env, turn.replay.written[row] - 1 - age)
        rows = replay.windows(turn.replay, ends, self.networks.lead_in + 2)
        given, model = Transitions.of(rows), devices.first_copy(_model(params))
        each, reward = jax.device_get(self._compiled_forecasts(model, given, ids))

        seen = each, given.actions[:, -1], reward, ~given.first[:, -1]
        each, action, reward, real = jax.tree.map(
            lambda x: hosts.joined(x.reshape(envs, length, *x.shape[1:])), seen
        )
        added, typical = surprise.evidence(each, ids, action, reward, real, usual)
        turn.doubts[...] = np.maximum(turn.doubts + added, 0)
        return typical

    def learn(
        self,
        state: AgentState,
        rollout: Rollout,
        task: Task,
        progress: float,
        key: Key,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> tuple[AgentState, Metrics]:
        """The mixture reads only the legal actions of `task`. `progress` would announce a boundary, so each
        of its experts goes by its own age."""
        bank, optimisers, turn = state
        extras, surprises = rollout.extras
        rng = np.random.default_rng(key)
        tokens, surprises = map(hosts.joined, (self.networks.tokenizer.gist(extras.tokens), surprises))
        found = np.median(surprises.mean(1), 0)  # one environment in a new room is no new game
        memories = jax.device_get([expert.memory for expert in bank.experts])
        index, twin = (int(task.game), None) if self.told else turns.choose(turn, memories, tokens, found)
        expert, memory = bank.experts[index], memories[index]
        is_new, opened = not memory.usual, sum(bool(each.usual) for each in memories)
        if index != turn.expert:
            turns.begin(turn, index, trial=0 if is_new or self.told else turns.TRIAL)
            optimisers = devices.replicate(self._fresh_optimisers(devices.first_copy(_params(bank, expert))))
        if twin is not None:  # it has the same looks to remember
            memory, found[index] = memories[twin]._replace(usual_motion=np.float32(0)), found[twin]

        # Dreams look up the legal actions by a game's row, so the play goes to the first row that has them.
        row = [np.array_equal(legal, task.legal) for legal in self._legal].index(True)
        rollout, share = rollout._replace(extras=extras), self._share_of_codes(opened + is_new)
        grown = self.single.record(_params(bank, expert), turn.replay, rollout, row, share)
        bank = bank._replace(tokenizer=grown.tokenizer, frozen=grown.frozen)
        if is_new and opened:
            batch = self.single.model_learner.sample(turn.replay, np.array([row]), hosts.own_generator(rng))
            expert = self._opened(bank, index, batch)

        played, steps = np.array(expert.played), tokens[..., 0].size
        routing = {"router/expert": index, "router/surprise": found[index]}
        if not self.told:
            age, length = int(played.sum()), tokens.shape[1]
            progress = age / (age + self.single.config.adapt.half_life)
            motion = self._cross_examine(_params(bank, expert), turn, row, length, float(memory.usual_motion))
            if age < turns.YOUTH * steps:
                turn.doubts[...] = 0
            if not turn.doubts[surprise.MOTION]:
                memory = router.observe_motion(memory, motion)
            routing |= surprise.logged(turn.doubts)
        if turn.trial:
            turn.trial[...] -= 1
            meanwhile()
            return AgentState(bank, optimisers, turn), routing

        given = AgentState(_params(bank, expert), optimisers, turn.replay)
        (params, optimisers, _), metrics = self.single.train(given, row, progress, rng, meanwhile)
        played[task.game] += steps
        memory, played = devices.replicate((router.observe(memory, tokens, found[index]), played))
        experts = list(bank.experts)
        for other in () if self.told else router.twins(memories, index if twin is None else twin):
            shared = experts[other].memory._replace(counts=memory.counts)
            experts[other] = experts[other]._replace(memory=shared)
        extent = self._extent(bank.tokenizer)
        experts[index] = Expert(params.plastic, params.policy, params.scale, extent, memory, played)
        bank = bank._replace(experts=tuple(experts))
        return AgentState(bank, optimisers, turn), metrics | routing

    def _share_of_codes(self, opened: int) -> float:
        """Of the spare ones, that so many experts may use. The mixture cannot know how many are to come, so
        each leaves half of what it finds."""
        return opened / len(self._legal) if self.told else 1 - 0.5**opened


Dreaming = WorldModelAgent | Experts  # any agent with a world model


def sharing_weights(agent: Dreaming, games: int) -> list[list[int]]:
    """The first `games`, in groups that have one `view`."""
    return [[index] for index in range(games)] if isinstance(agent, Experts) else [list(range(games))]
