"""Imagination beside what really happened: in rewards, and in pictures."""

import functools
from collections.abc import Sequence

import jax
import numpy as np
from jax import Array

from tokwm_jax.core import replay, reward_scale, rl
from tokwm_jax.core.types import FRAME_SHAPE, Tree
from tokwm_jax.diagnostics import pictures, player
from tokwm_jax.diagnostics.model import ratio
from tokwm_jax.method import adapters, imagination
from tokwm_jax.method.agent import Params
from tokwm_jax.method.config import MethodConfig
from tokwm_jax.method.imagination import Dream
from tokwm_jax.method.model_learning import Windows
from tokwm_jax.method.networks import Networks
from tokwm_jax.method.pretraining import Part, chunks

STARTS = 256
OPEN_LOOP = 8, 3, 8  # batches of starts, the first step whose reward counts (from 0), and the steps dreamed
SURVIVAL = 32, 30  # dreams in which the player is followed, and their steps


def _same_episode(rows: replay.Rows) -> tuple[np.ndarray, np.ndarray]:
    """Which of the rows [B, H] lie up to a termination, and which starts [B] no time limit cuts before it."""
    running = np.cumsum(rows.terminal, 1) - rows.terminal == 0
    return running, ~(rows.first & running).any(1)


def real_returns(rows: replay.Rows, discount: float) -> tuple[np.ndarray, np.ndarray]:
    """Discounted rewards of the H rows [B, H] after each start, up to a termination.

    Also says which are whole: a time limit or the end of a recording leaves the rest unknown.
    """
    running, whole = _same_episode(rows)
    returns = (rows.reward * running * discount ** np.arange(running.shape[1])).sum(1)
    return returns, whole


def correlation(first: np.ndarray, second: np.ndarray) -> float | None:
    if not len(first) or np.ptp(first) == 0 or np.ptp(second) == 0:
        return None
    return float(np.corrcoef(first, second)[0, 1])


def late_rewards(
    dreamed: np.ndarray, done: np.ndarray, rows: replay.Rows, skipped: int
) -> tuple[np.ndarray, np.ndarray]:
    """Dreamed and real rewards [B, H], each summed from step `skipped` until its own episode ends.

    `done` is the dream's chance of an end. Starts whose real episode is over by that step are left out,
    and so are those that a time limit cuts.
    """
    running, whole = _same_episode(rows)
    usable = running[:, skipped] & whole
    # Past the real end the recorded actions are another episode's, so the dream is cut there too.
    dreaming = np.asarray(rl.step_weights(1 - done)) * running
    dreamed_sums = (dreamed * dreaming)[usable, skipped:].sum(1)
    real_sums = (rows.reward * running)[usable, skipped:].sum(1)
    return dreamed_sums, real_sums


class Dreamer:
    """Starts from the rows of a replay that has one stream for each game."""

    def __init__(
        self, config: MethodConfig, networks: Networks, params: Params, store: replay.Replay
    ) -> None:
        self.config, self.networks, self.params, self.store = config, networks, params, store
        self._adapter = adapters.make(config)
        self._imagine = jax.jit(functools.partial(imagination.imagine, networks))
        self._follow, self._decode = jax.jit(self._same_actions), jax.jit(networks.decode)

    def _model(self, start: Windows) -> Tree:
        return adapters.assemble(
            self._adapter, self.params.frozen, self.params.plastic, start.game, start.known
        )

    def _around(self, game: int, time: np.ndarray, horizon: int) -> tuple[Windows, replay.Rows]:
        """The context up to each time, and the `horizon` rows after it."""
        places = replay.Places(np.full(len(time), game, np.int32), np.zeros_like(time), time)
        length = self.networks.lead_in + self.networks.family.context
        known = np.full(len(time), self.config.conditioner.id_dropout < 1)
        after = replay.windows(self.store, places._replace(time=time + horizon), horizon)
        return Windows(replay.windows(self.store, places, length), places.game, known), after

    def returns(self, game: int, legal: np.ndarray, rng: np.random.Generator) -> dict[str, float | None]:
        """The policy's discounted return over one horizon, imagined and real, from the same states."""
        imagine, targets = self.config.imagine, self.config.targets
        time = rng.integers(self.store.written[game] - imagine.horizon, size=STARTS)
        start, after = self._around(game, time, imagine.horizon)
        noise = rng.random((STARTS, imagine.horizon, 1 + self.networks.draws), np.float32)
        dream = self._imagine(
            self._model(start), self.params.policy, start, np.tile(legal, (STARTS, 1)), noise
        )
        done = targets.done_probability(dream.done_logit)
        weights = rl.step_weights(rl.soft_discounts(done, imagine.discount, imagine.stop_threshold)[0])
        scale = reward_scale.divisors(self.params.scale, targets.scale_floor)[game]
        real, whole = real_returns(after, imagine.discount)
        imagined, real = np.asarray(scale * (weights * dream.reward).sum(1))[whole], real[whole]
        return {
            "return_imagined": float(imagined.mean()) if whole.any() else None,
            "return_real": float(real.mean()) if whole.any() else None,
            "return_correlation": correlation(imagined, real),
        }

    def open_loop(self, game: int, rng: np.random.Generator) -> dict[str, float | None]:
        """Replays real actions in dreams, and compares the rewards that lie several steps on.

        The model has to carry the game that far by itself, and no policy can flatter it.
        """
        batches, skipped, horizon = OPEN_LOOP
        scale = reward_scale.divisors(self.params.scale, self.config.targets.scale_floor)[game]
        sums = []
        for _ in range(batches):
            time = rng.integers(self.store.written[game] - horizon, size=STARTS)
            start, after = self._around(game, time, horizon)
            dream = self._replayed(start, after, rng)
            done = np.asarray(self.config.targets.done_probability(dream.done_logit))
            sums.append(late_rewards(np.asarray(scale * dream.reward), done, after, skipped))
        dreamed, real = np.concatenate(sums, 1)
        return {
            "open_loop_correlation": correlation(dreamed, real),
            "open_loop_size": ratio(np.abs(dreamed).sum(), np.abs(real).sum()),
        }

    def _same_actions(self, model: Tree, start: Windows, after: replay.Rows, noise: Array) -> Dream:
        actions = jax.numpy.concatenate([start.rows.action[:, -1:], after.action[:, :-1]], 1)
        belief, _ = imagination.enter(self.networks, model, start)
        return imagination.follow(self.networks, model, belief, actions.astype(int), noise)[1]

    def _replayed(self, start: Windows, after: replay.Rows, rng: np.random.Generator) -> Dream:
        noise = rng.random((*after.action.shape, self.networks.draws), np.float32)
        return self._follow(self._model(start), start, after, noise)

    def _frames(self, tokens: Tree, every: int = 1) -> np.ndarray:
        """Decoded, with one pixel in `every` each way."""
        flat = tokens.reshape(-1, tokens.shape[-1])
        pieces = (
            np.asarray(self._decode(self.params.tokenizer, flat[rows]))[:count, ::every, ::every].copy()
            for rows, count in chunks(np.arange(len(flat)))
        )
        frames = np.concatenate(list(pieces))
        return frames.reshape(*tokens.shape[:-1], *frames.shape[1:])

    def _both(self, start: Windows, after: replay.Rows, rng: np.random.Generator) -> np.ndarray:
        """[2, B, 1 + H, K]: the real tokens, and the dream under the same actions."""
        both = after.tokens, self._replayed(start, after, rng).tokens
        return np.stack([np.hstack([start.rows.tokens[:, -1:], x]) for x in both])

    def survival(self, game: int, positions: np.ndarray, rng: np.random.Generator) -> dict[str, float | None]:
        """Steps for which the player stays one sprite, in real tokens and dreams. `positions` is [N, 2]."""
        names, (count, horizon) = ("player_steps_real", "player_steps_imagined"), SURVIVAL
        rows = self.store.written[game]
        drawn = rng.integers(rows, size=STARTS)
        every = max(self.config.frame[0] // FRAME_SHAPE[0], 1)  # which keeps large frames within memory
        found = player.find(self._frames(self.store.rows.tokens[game, 0, drawn], every), positions[drawn])
        if found is None or rows <= horizon:
            return dict.fromkeys(names)
        start, after = self._around(game, rng.integers(rows - horizon, size=count), horizon)
        sprites = found.sprites(self._frames(self._both(start, after, rng), every))
        seen = (sprites[0, :, 0] == 1) & ~after.first[:, 0]
        steps = [player.steps_whole(each[seen, 1:], ~after.first[seen]) for each in sprites]
        return {name: float(x.mean()) if len(x) else None for name, x in zip(names, steps, strict=True)}

    def strips(self, parts: Sequence[Part], rng: np.random.Generator) -> dict[str, list[np.ndarray]]:
        """For each game, a stretch of play, its tokens decoded, and the dream under the same actions."""
        horizon = pictures.COLUMNS - 1
        strips = {}
        for game, (data, indices) in enumerate(parts):
            starts = np.cumsum(data.rows["first"][indices])
            crossed = starts[horizon:] - starts[:-horizon]
            time = rng.choice(np.flatnonzero(crossed == crossed.min()), 1)
            decoded = self._frames(self._both(*self._around(game, time, horizon), rng)[:, 0])
            real = data.frames(indices[time + np.arange(horizon + 1)]) / 255
            title = (
                f"{data.name}: real frames, their tokens, and the dream from the first under the same actions"
            )
            strips[title] = [real, *decoded]
        return strips
