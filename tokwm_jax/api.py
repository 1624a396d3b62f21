"""A trained run, for programs. An action here is an index into the game's own actions, as in Gymnasium."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import jax
import numpy as np
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from tokwm_jax.core import devices, limits, streams
from tokwm_jax.core.errors import InputError, unknown
from tokwm_jax.core.types import Game, Step, Task
from tokwm_jax.envs import games
from tokwm_jax.envs.real_env import RealEnv
from tokwm_jax.method.dream_env import DreamEnv
from tokwm_jax.method.networks import Networks
from tokwm_jax.method.simulator import Simulator
from tokwm_jax.method.world import World
from tokwm_jax.runs import parts, saved, trust
from tokwm_jax.runs.config import resolve
from tokwm_jax.runtime import shipped


class Imagined(NamedTuple):
    """A row for each imagined step: its action, and what the model expects of it."""

    actions: np.ndarray
    frames: np.ndarray  # uint8 [H, height, width, 3]: the tokens, decoded
    tokens: np.ndarray  # [H, K]
    rewards: np.ndarray  # in the game's points
    terminations: np.ndarray  # probabilities; the rollout goes on regardless
    values: np.ndarray  # of the state that the step began in


def _frames(frames: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(frames)
    if array.dtype != np.uint8 or array.shape[-3:] != shape or not array.size:
        raise InputError(
            f"frames must be uint8 [..., {str(shape)[1:-1]}], got {array.dtype} {list(array.shape)}"
        )
    return array


def _indices(values: ArrayLike, count: int, what: str) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{what} must be an array of whole numbers: {error}") from error
    if array.size and (array.dtype.kind not in "iu" or array.min() < 0 or array.max() >= count):
        raise InputError(f"{what} must be whole numbers from 0 to {count - 1}")
    return array.astype(np.int32)


class Player:
    """The trained policy in one episode at a time. Get one from `Run.player`."""

    def __init__(self, loaded: saved.Saved, game: Game, task: Task, seed: int) -> None:
        self._game = game
        self._loaded, self._task, self._rng = loaded, task, np.random.default_rng(seed)
        self.reset()

    def reset(self) -> None:
        """The next frame starts an episode."""
        self._carry, self._first = devices.on_first_device(self._loaded.agent.initial_carry(1)), True

    def act(self, frame: ArrayLike, reward: float = 0.0) -> int:
        """Samples an action. The baselines and the router also read the `reward` that came with the frame."""
        if (picture := _frames(frame, self._loaded.config.frame)).ndim != 3:
            raise InputError(f"act takes one frame, got {list(picture.shape)}")
        never = np.zeros(1, bool)
        step = Step(picture[None], np.array([reward], np.float32), np.array([self._first]), never, never)
        with devices.products(self._loaded.config.precision):
            action, self._carry, _ = self._loaded.agent.act(
                self._loaded.params, self._carry, step, self._task, streams.draw_key(self._rng)
            )
        self._first = False
        return int(self._game.own(action[0]))


class Run:
    """Get one from `load_run`. `player` and `env` work for every agent, and the rest for `tokwm`."""

    def __init__(self, loaded: saved.Saved) -> None:
        self._loaded, self._frame = loaded, loaded.config.frame
        self.games: tuple[str, ...] = loaded.config.distinct_games
        self.step: int = loaded.step

    @functools.cached_property
    def _simulator(self) -> Simulator:
        return Simulator(self._loaded.world_model_agent(), self._loaded.params)

    def tokenize(self, frames: ArrayLike) -> np.ndarray:
        """uint8 [..., height, width, 3] to tokens [..., K]."""
        if isinstance(frames, jax.core.Tracer):
            return self._traced(Networks.tokenize_any, frames)
        return self._simulator.tokenize(_frames(frames, self._frame))

    def decode(self, tokens: ArrayLike) -> np.ndarray:
        """Tokens [..., K] to uint8 [..., height, width, 3]."""
        if isinstance(tokens, jax.core.Tracer):
            return self._traced(Networks.decode_any, tokens)
        count = self._simulator.tokenizer.tokens
        array = _indices(tokens, self._simulator.tokenizer.codes, "tokens")
        if array.shape[-1:] != (count,) or not array.size:
            raise InputError(f"tokens must be [..., {count}], got {list(array.shape)}")
        return self._simulator.decode(array.reshape(-1, count)).reshape(*array.shape[:-1], *self._frame)

    def _traced(self, function: Callable[..., Any], given: jax.core.Tracer) -> Any:
        """Inside a user's `jit` or `vmap`, where there are no values to check or to bring to the host."""
        return function(self._loaded.world_model_agent().networks, self._loaded.params.tokenizer, given)

    def world(self, game: str) -> World:
        """That game's model and policy, as parameters and pure functions."""
        return self._loaded.world(game)

    def player(self, game: str, *, task_id: bool = True, seed: int = 0) -> Player:
        """Without `task_id`, `game` gives only the legal actions, and need not be one of the run's."""
        task = self._loaded.task(game, task_id)
        return Player(self._loaded, self._loaded.any_game(game), task, seed)

    def imagine(
        self, game: str, frames: ArrayLike, actions: Sequence[int] = (), *, horizon: int = 15, seed: int = 0
    ) -> Imagined:
        """Dreams `horizon` steps on from the last of `frames`, which are one or more of one episode.

        `actions` start with those taken between the frames. Any more steer the dream; then the policy does.
        """
        simulator, task, rng = self._simulator, self._loaded.task(game), np.random.default_rng(seed)
        played, pictures = self._loaded.game(game), _frames(frames, self._frame)
        plan = _indices(actions, len(played.ids), f"the actions of {game}")
        if pictures.ndim > 4 or plan.ndim > 1:
            raise InputError(
                f"imagine takes one episode's frames and one list of actions, got {list(pictures.shape)} and "
                f"{list(plan.shape)}; call it once for each"
            )
        seen, given = pictures.reshape(-1, *self._frame), played.ids[plan].ravel().tolist()
        if not 1 <= horizon <= limits.FRAMES:
            raise InputError(f"horizon must be at least 1 and at most {limits.FRAMES:,}, got {horizon}")
        if not len(seen) - 1 <= len(given) < len(seen) + horizon:
            raise InputError(
                f"{len(seen)} frames and a horizon of {horizon} take {len(seen) - 1} to "
                f"{len(seen) - 1 + horizon} actions, got {len(given)}"
            )
        moment, rows = simulator.begin(seen[0], task), []
        for frame in seen[1:]:
            moment = simulator.correct(simulator.step(moment, given.pop(0), rng)[0], frame)
        for _ in range(horizon):
            moment, forecast = simulator.step(moment, given.pop(0) if given else None, rng)
            rows.append((moment.tokens, *forecast))
        tokens, taken, *figures = map(np.array, zip(*rows, strict=True))
        return Imagined(played.own(taken), simulator.decode(tokens), tokens, *figures)

    def env(self, game: str, *, max_steps: int | None = None) -> gymnasium.Env:
        """The real game, as the agent sees it when it is scored: by default, with that time limit too."""
        config = self._loaded.config
        if (limit := config.evaluation.max_steps if max_steps is None else max_steps) < 2:
            raise InputError(f"max_steps must be at least 2, got {max_steps}")
        return RealEnv(self._loaded.any_game(game), config.env.whole_games(1, 0, limit), self._frame)

    def dream_env(self, game: str, *, max_steps: int = 1000, warm_up: int = 100) -> gymnasium.Env:
        """The world model as an environment. Each episode starts after up to `warm_up` real steps."""
        if max_steps < 1 or warm_up < 0:
            raise InputError(
                f"max_steps must be at least 1 and warm_up at least 0, got {max_steps} and {warm_up}"
            )
        task, options = self._loaded.task(game), self._loaded.config.env.whole_games(1, 0)
        return DreamEnv(self._simulator, self._loaded.game(game), task, options, warm_up, max_steps)


def load_run(folder: str | os.PathLike[str], checkpoint: str = "latest", *, trust_code: bool = False) -> Run:
    """`checkpoint` is `latest`, `best` or `after_game_N`. It only reads, so the run may still be training.

    With `trust_code`, it imports any module that the run's settings name.
    """
    devices.share()
    return Run(saved.load(shipped.folder(Path(folder).expanduser()), checkpoint, trust_code))


def build(
    config: str | os.PathLike[str] | Mapping[str, Any] | ConfigDict,
    game: str | None = None,
    *,
    trust_code: bool = False,
) -> World:
    """A `World` with fresh weights, drawn by the configuration's seed, for one of its games or the first.

    `config` is what `--config` takes, or what a config file returns.
    """
    given = config.to_dict() if isinstance(config, ConfigDict) else config
    source = given if isinstance(given, Mapping) else os.fspath(given)
    resolved = resolve(source)
    if isinstance(source, str) and trust.is_stored(source):
        trust.check(resolved, source, trust_code)
    names = resolved.distinct_games
    name = names[0] if game is None else games.canonical_name(game)
    if name not in names:
        raise unknown("game of this configuration", name, names)
    parts.check(resolved, online=False)

    networks, played = Networks(resolved, len(names)), resolved.game(name)
    params = {
        "tokenizer": jax.jit(networks.init_tokenizer)(streams.key(resolved.seed, "tokenizer")),
        "model": jax.jit(networks.init_model)(streams.key(resolved.seed, "model")),
        "policy": jax.jit(networks.init_policy)(streams.key(resolved.seed, "policy")),
        "reward_unit": jax.numpy.ones(len(names)),
    }
    known = resolved.conditioner.id_dropout < 1
    task = Task(np.array(names.index(name), np.int32), np.array(known), played.legal)
    return World(resolved, networks, played, task, params)
