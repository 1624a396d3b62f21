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
from tokwm_jax.method import adapters, router
from tokwm_jax.method.agent import Actor, Carry, Choice, Extras, Params, WorldModelAgent
from tokwm_jax.method.config import MethodConfig
from tokwm_jax.method.model_learning import ModelBatch
from tokwm_jax.method.pretrained import Weights
from tokwm_jax.runtime import hosts

# A game's first steps show little, so unrelated experts nearly tie on them, and chance would pick one.
KINSHIP = 2.0  # an earlier expert is copied only if the pretrained model's loss is this many times its own


class Expert(NamedTuple):
    plastic: Tree
    policy: Tree
    scale: reward_scale.RewardScale
    extent: dict[str, Tree]  # how far the tokenizer had grown, so that later codes change none of its tokens
    memory: router.Memory
    played: Values  # [G]: its steps in each game. For the viewer and diagnostics; no routing reads it.


class Bank(NamedTuple):
    tokenizer: Tree
    frozen: Tree
    experts: tuple[Expert, ...]


class Turn(NamedTuple):
    """Of the expert that is learning. Written in place."""

    replay: replay.Replay
    expert: np.ndarray  # int64 []
    steps: np.ndarray  # int64 []


class Seat(NamedTuple):
    """All that acting reads of an expert."""

    extent: dict[str, Tree]
    actor: Actor
    memory: router.Memory


RoutedCarry = tuple[Carry, Values]  # with the evidence against each expert, [B, experts]
RoutedExtras = tuple[Extras, Array]  # with each expert's surprise


def count(config: MethodConfig, games: int) -> int:
    return {"per_game": games, "mixture": games + config.adapt.spare}.get(config.adapt.mode, 0)


def expert_of(bank: Bank, game: int) -> int:
    """The one that has played it most."""
    return int(np.argmax([np.asarray(expert.played)[game] for expert in bank.experts]))


def source(misfits: np.ndarray) -> int:
    """Which to start from, given their models' losses. The first is the pretrained one."""
    return int(misfits.argmin()) if KINSHIP * misfits.min() < misfits[0] else 0


def _params(bank: Bank, expert: Expert) -> Params:
    return Params(bank.tokenizer, bank.frozen, expert.plastic, expert.policy, expert.scale)


class Experts:
    abilities = WorldModelAgent.abilities

    def __init__(
        self, config: MethodConfig, games: Sequence[Game], weights: Weights, envs: int, steps: int
    ) -> None:
        """`steps` are those of one visit to a game, over which the policy's rate falls."""
        self.told, self.size, self._steps = config.adapt.mode == "per_game", count(config, len(games)), steps
        self.modes: tuple[str, ...] = ("aware", "agnostic") if self.told else ("agnostic",)
        alone = {"conditioner.id_dropout": 1.0, "adapt.games": "current", "imagine.games": "current"}
        self.single = WorldModelAgent(settings.replace(config, alone), games, weights, envs, steps)
        self.networks, self._weights = self.single.networks, weights
        self._legal = [game.legal for game in games]
        self._compiled_act, self._compiled_misfit = jax.jit(self._act), jax.jit(self._misfit)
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
        turn = Turn(self.single.empty_replay(), np.array(-1), np.array(0))
        return AgentState(bank, self._fresh_optimisers(_params(bank, bank.experts[0])), turn)

    def view(self, bank: Bank, game: int) -> Params:
        """That game's expert, for `single`. It has one reward scale, whichever row is asked for."""
        params = _params(bank, bank.experts[expert_of(bank, game)])
        return params._replace(scale=jax.tree.map(lambda x: jnp.full_like(x, x.sum()), params.scale))

    def initial_carry(self, batch: int) -> RoutedCarry:
        return self.single.initial_carry(batch), np.zeros((batch, self.size), np.float32)

    def act(
        self, params: Bank, carry: RoutedCarry, step: Step, task: Task, key: Key
    ) -> tuple[Array, RoutedCarry, RoutedExtras]:
        seats = [
            Seat(x.extent, Actor(adapters.task_module(params.frozen, x.plastic), x.policy), x.memory)
            for x in params.experts
        ]
        tokenizer, frame = self.single.perceive(params.tokenizer, carry[0], step)
        return self._compiled_act(tokenizer, seats, carry, frame, step.first, task, key)

    def _act(
        self,
        tokenizer: Tree,
        seats: list[Seat],
        carry: RoutedCarry,
        frame: Array,
        first: Array,
        task: Task,
        key: Key,
    ) -> tuple[Array, RoutedCarry, RoutedExtras]:
        before, evidence = carry
        tokens = frame if tokenizer is None else self.networks.tokenize(tokenizer, frame)
        gist = self.networks.tokenizer.gist(tokens)
        surprises = jnp.stack([router.surprise(seat.memory, gist) for seat in seats], 1)
        evidence = router.weigh(evidence, surprises, first)
        chosen = evidence.argmin(1)
        if self.told:
            begun = jnp.stack([seat.memory.usual > 0 for seat in seats])[task.game]
            chosen = jnp.where(task.known & begun, task.game, chosen)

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
        return choice.action, (choice.carry, evidence), (extras, surprises)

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

    def learn(
        self,
        state: AgentState,
        rollout: Rollout,
        task: Task,
        progress: float,
        key: Key,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> tuple[AgentState, Metrics]:
        """`progress` would announce a boundary, so each expert counts its own steps."""
        bank, optimisers, turn = state
        extras, surprises = rollout.extras
        rng = np.random.default_rng(key)
        tokens, surprises = map(hosts.joined, (self.networks.tokenizer.gist(extras.tokens), surprises))
        found = np.median(surprises.mean(1), 0)  # one environment in a new room is no new game
        memories = jax.device_get([expert.memory for expert in bank.experts])
        usual = np.array([memory.usual for memory in memories])
        index = int(task.game) if self.told else router.choose(memories, tokens, found)
        expert = bank.experts[index]
        if index != turn.expert:
            replay.clear(turn.replay)
            turn.expert[...], turn.steps[...] = index, 0
            optimisers = devices.replicate(self._fresh_optimisers(devices.first_copy(_params(bank, expert))))

        # Dreams look up the legal actions by a game's row, so the play goes to the first row that has them.
        row = [np.array_equal(legal, task.legal) for legal in self._legal].index(True)
        is_new = not usual[index]
        opened = np.count_nonzero(usual) + int(is_new)
        share = min(opened / len(self._legal), 1)  # of the spare codes
        grown = self.single.record(
            _params(bank, expert), turn.replay, rollout._replace(extras=extras), row, share
        )
        bank = bank._replace(tokenizer=grown.tokenizer, frozen=grown.frozen)
        if is_new and usual.any():
            batch = self.single.model_learner.sample(turn.replay, np.array([row]), hosts.own_generator(rng))
            expert = self._opened(bank, index, batch)

        given = AgentState(_params(bank, expert), optimisers, turn.replay)
        own_progress = turn.steps / self._steps % 1  # the schedule restarts after each visit's worth of steps
        (params, optimisers, _), metrics = self.single.train(given, row, own_progress, rng, meanwhile)
        played, steps = np.array(expert.played), tokens[..., 0].size
        played[task.game] += steps
        turn.steps[...] += steps
        counted = devices.replicate((router.observe(memories[index], tokens, found[index]), played))
        expert = Expert(params.plastic, params.policy, params.scale, self._extent(bank.tokenizer), *counted)
        bank = bank._replace(experts=(*bank.experts[:index], expert, *bank.experts[index + 1 :]))
        routing = {"router/expert": index, "router/surprise": found[index]}
        return AgentState(bank, optimisers, turn), metrics | routing


Dreaming = WorldModelAgent | Experts  # any agent with a world model
