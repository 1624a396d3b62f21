"""Stage 1, Algorithm 1: the tokenizer, then the world model, on stored random play."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from tokwm_jax.core import devices, replay, reward_scale, streams
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import Metrics, Tree
from tokwm_jax.method.config import MethodConfig
from tokwm_jax.method.model_learning import ModelLearner, ModelState
from tokwm_jax.method.networks import Networks
from tokwm_jax.runtime import checkpoint, hosts, imports, interrupt, replicas
from tokwm_jax.runtime.clock import Clock
from tokwm_jax.runtime.dataset import Dataset
from tokwm_jax.runtime.logs import MetricsLog
from tokwm_jax.runtime.progress import Progress
from tokwm_jax.stored.sprites import as_begun
from tokwm_jax.tokenizers.protocol import Stretches, Tracker, Update

LOG_ROWS = 100  # in each stage's log
CHUNK = 32  # frames to a call, where no gradient is needed


class Part(NamedTuple):
    """Some whole episodes of one game."""

    data: Dataset
    indices: np.ndarray


def chunks(indices: np.ndarray) -> list[tuple[np.ndarray, int]]:
    """`indices` in pieces of one size, so that one compilation serves, each with its count before padding."""
    pieces = (indices[start : start + CHUNK] for start in range(0, len(indices), CHUNK))
    return [(np.resize(piece, CHUNK), len(piece)) for piece in pieces]


def _each_alone(
    tokenize: Callable[[np.ndarray], Array], part: Part
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Places among the part's rows, and their tokens."""
    for places, count in chunks(np.arange(len(part.indices))):
        yield places[:count], np.asarray(tokenize(part.data.frames(part.indices[places])))[:count]


def _in_turn(tracker: Tracker, weights: Tree, part: Part) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The same for a tracker, which follows several runs of whole episodes side by side."""
    first = part.data.rows["first"][part.indices]
    borders = np.append(np.flatnonzero(first), len(first))
    borders = np.unique([0, *borders[np.searchsorted(borders, np.linspace(0, len(first), CHUNK + 1))]])
    places, ends = borders[:-1], borders[1:]
    tokens = np.zeros((len(places), tracker.tokens), np.int32)
    while len(places):
        tokens = tracker.follow(weights, part.data.frames(part.indices[places]), tokens, first[places])
        yield places, tokens
        places, ends, tokens = (x[places + 1 < ends] for x in (places + 1, ends, tokens))


def tokenized(networks: Networks, tokenizer: Tree, parts: Sequence[Part]) -> replay.Replay:
    """The episodes as a replay with one stream for each game."""
    store = replay.empty(len(parts), 1, max(len(part.indices) for part in parts), networks.tokenizer.tokens)
    tracker, tokenize = networks.tracker, functools.partial(jax.jit(networks.tokenize), tokenizer)
    for game, part in enumerate(parts):
        whole = np.zeros((len(part.indices), networks.tokenizer.tokens), np.int16)
        for places, tokens in _in_turn(tracker, tokenizer, part) if tracker else _each_alone(tokenize, part):
            interrupt.check()
            if not 0 <= tokens.min() <= tokens.max() < networks.tokenizer.codes:
                raise InputError(
                    f"tokenizer.kind={networks.config.tokenizer.kind} has {networks.tokenizer.codes} codes, "
                    f"but gave tokens from {tokens.min()} to {tokens.max()}"
                )
            whole[places] = tokens
        columns = (whole, *(part.data.rows[part.indices][field] for field in replay.Rows._fields[1:]))
        replay.add(store, game, replay.Rows(*(column[None] for column in columns)))
    return store


class Pretrainer:
    def __init__(
        self,
        config: MethodConfig,
        data: Sequence[Dataset],
        folder: Path,
        seed: int,
        save_seconds: float,
        clock: Clock,
    ) -> None:
        self.config, self.folder, self.seed, self.save_seconds = config, folder, seed, save_seconds
        self.networks, self.clock = Networks(config, len(data)), clock
        self.model_learner = ModelLearner(self.networks, config.pretrain.model, config.targets)
        self.training, self.validation = [], []
        for index, game in enumerate(data):
            kept, held_out = game.split(
                config.pretrain.validation_share, streams.generator(seed, "split", index)
            )
            self.training.append(Part(game, kept))
            self.validation.append(Part(game, held_out))

    def train_tokenizer(self) -> Tree:
        """Stage 1a."""
        weights, kind = self.networks.tokenizer.fit(_RandomPlay(self)), self.config.tokenizer.kind
        with imports.blamed(f"tokenizer.kind={kind}: matching what `fit` gave to `init`"):
            shapes = jax.eval_shape(self.networks.init_tokenizer, streams.key(0, "shapes"))
            weights = checkpoint.fill(shapes, checkpoint.named_arrays(weights))
        return as_begun(weights, checkpoint.Checkpoints(self.folder / "checkpoints" / "model"))

    def train_model(self, tokenizer: Tree) -> ModelState:
        """Stage 1b. The tokenizer is no part of what is trained."""
        learner, store = self.model_learner, tokenized(self.networks, tokenizer, self.training)
        games, step = np.arange(len(self.training)), devices.parallel(learner.step)
        fixed = devices.replicate(self.networks.family.fixed(tokenizer))

        def update(state: Tree, done: int, rng: np.random.Generator) -> tuple[Tree, Metrics]:
            batch = learner.sample(store, games, hosts.own_generator(rng))
            factor = np.float32(self.config.pretrain.model.rate_factor(done))
            return step(batch, state, fixed, streams.draw_key(rng), factor)

        model = jax.jit(self.networks.init_model)(streams.key(self.seed, "model"))
        model = {name: part for name, part in model.items() if name not in fixed}
        state = ModelState(model, jax.jit(learner.optimiser.init)(model), reward_scale.initial(len(games)))
        return self.fit(
            "model", state, update, self.config.pretrain.model.updates, checkpoint.digest(tokenizer)
        )

    def fit(
        self,
        stage: str,
        state: Tree,
        update: Update,
        updates: int,
        tokenizer_sha256: str | None = None,
    ) -> Tree:
        """Runs `update` from the stage's newest checkpoint to its end."""
        checkpoints, done, logged = checkpoint.Checkpoints(self.folder / "checkpoints" / stage), 0, None
        if stored := checkpoints.latest():
            if stored.facts["tokenizer_sha256"] != tokenizer_sha256:
                raise InputError(
                    f"{checkpoints.folder} was trained on tokens from another tokenizer; "
                    "delete it to train it again"
                )
            state = checkpoint.fill(state, stored.arrays)
            done, logged = stored.facts["done"], stored.facts["log"]
        state = devices.replicate(state)
        if done == updates:
            return devices.first_copy(state)

        def save() -> None:
            nonlocal state
            state = replicas.realigned(state)
            facts = {"done": done, "log": log.state(), "tokenizer_sha256": tokenizer_sha256}
            checkpoints.save(state, facts)
            self.clock.save()

        with (
            MetricsLog(self.folder, stage, logged, done) as log,
            Progress(f"Training the {stage}", updates, done) as progress,
            interrupt.saving(save, self.save_seconds) as safe_point,
        ):
            while done < updates:
                safe_point()
                state, metrics = update(state, done, streams.generator(self.seed, f"{stage} update", done))
                done += 1
                log.add(metrics, done)
                if done % math.ceil(updates / LOG_ROWS) == 0 or done == updates:
                    progress.update(done, f"loss {log.write(done)['loss']:.4g}")
                else:
                    progress.update(done)
            save()
        return devices.first_copy(state)


class _RandomPlay:
    """What a tokenizer sees of a pretraining: `tokenizers.protocol.RandomPlay`."""

    def __init__(self, trainer: Pretrainer) -> None:
        self._trainer, self._parts, self.games = trainer, trainer.training, len(trainer.training)
        self.key, self.rng = (
            streams.key(trainer.seed, "tokenizer"),
            streams.generator(trainer.seed, "tokenizer"),
        )
        self._drawing = streams.generator(trainer.seed, hosts.own("frames"))

    def sample(self, count: int) -> list[np.ndarray]:
        own = [data.frames(self._drawing.choice(rows, hosts.share(count))) for data, rows in self._parts]
        return [np.concatenate(hosts.gather(frames)).astype(np.uint8)[:count] for frames in own]

    def stretches(self, game: int, count: int, length: int) -> Stretches:
        data, indices = self._parts[game]
        starts = self._drawing.integers(len(indices), size=hosts.share(count))
        starts[::4] = self._drawing.choice(np.flatnonzero(data.rows["first"][indices]), len(starts[::4]))
        rows = indices[(starts[:, None] + np.arange(length)) % len(indices)]  # whole episodes, end to end
        frames = data.frames(rows.ravel())
        own = (
            frames.reshape(*rows.shape, *frames.shape[1:]),
            data.rows["action"][rows],
            data.rows["first"][rows],
        )
        return Stretches(*(hosts.joined(x)[:count] for x in own))

    def size(self) -> int:
        return int(hosts.gather(sum(len(part.indices) for part in self._parts)).sum())

    def batch(self, count: int, rng: np.random.Generator, earlier: bool) -> tuple[np.ndarray, np.ndarray]:
        own = hosts.own_generator(rng)
        counts = np.bincount(replay.balanced(range(len(self._parts)), hosts.share(count), own))
        drawn = [(data, own.choice(rows, n)) for (data, rows), n in zip(self._parts, counts, strict=False)]
        frames = np.concatenate([data.frames(rows) for data, rows in drawn])
        if not earlier:
            return frames, frames
        return frames, np.concatenate([data.frames(data.earlier(rows)) for data, rows in drawn])

    def train(self, state: Tree, update: Update, updates: int) -> Tree:
        return self._trainer.fit("tokenizer", state, update, updates)
