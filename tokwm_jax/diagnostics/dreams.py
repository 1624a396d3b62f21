"""Imagination beside what really happened: in rewards, and in pictures."""

import functools
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from jax import Array

from tokwm_jax.core import replay, reward_scale, rl
from tokwm_jax.core.types import Tree
from tokwm_jax.diagnostics import pictures
from tokwm_jax.method import adapters, imagination
from tokwm_jax.method.agent import Params
from tokwm_jax.method.config import MethodConfig
from tokwm_jax.method.model_learning import Windows
from tokwm_jax.method.networks import Networks
from tokwm_jax.method.pretraining import Part

STARTS = 256


def real_returns(rows: replay.Rows, discount: float) -> tuple[np.ndarray, np.ndarray]:
    """Discounted rewards of the H rows [B, H] after each start, up to a termination.

    Also says which are whole: a time limit or the end of a recording leaves the rest unknown.
    """
    running = np.cumsum(rows.terminal, 1) - rows.terminal == 0
    returns = (rows.reward * running * discount ** np.arange(running.shape[1])).sum(1)
    return returns, ~(rows.first & running).any(1)


class Dreamer:
    """Starts from the rows of a replay that has one stream for each game."""

    def __init__(
        self, config: MethodConfig, networks: Networks, params: Params, store: replay.Replay
    ) -> None:
        self.config, self.networks, self.params, self.store = config, networks, params, store
        self._adapter, self._imagine = (
            adapters.make(config),
            jax.jit(functools.partial(imagination.imagine, networks)),
        )

    def _model(self, start: Windows) -> Tree:
        return adapters.assemble(
            self._adapter, self.params.frozen, self.params.plastic, start.game, start.known
        )

    def _around(self, game: int, time: np.ndarray, horizon: int) -> tuple[Windows, replay.Rows]:
        """The context up to each time, and the `horizon` rows after it."""
        places = replay.Places(np.full(len(time), game, np.int32), np.zeros_like(time), time)
        length = self.networks.lead_in + imagination.context_length(self.networks)
        known = np.full(len(time), self.config.conditioner.id_dropout < 1)
        after = replay.windows(self.store, places._replace(time=time + horizon), horizon)
        return Windows(replay.windows(self.store, places, length), places.game, known), after

    def returns(self, game: int, legal: np.ndarray, rng: np.random.Generator) -> dict[str, float | None]:
        """The policy's discounted return over one horizon, imagined and real, from the same states."""
        imagine, targets = self.config.imagine, self.config.targets
        time = rng.integers(self.store.written[game] - imagine.horizon, size=STARTS)
        start, after = self._around(game, time, imagine.horizon)
        noise = rng.random((STARTS, imagine.horizon, 1 + after.tokens.shape[-1]), np.float32)
        dream = self._imagine(
            self._model(start), self.params.policy, start, np.tile(legal, (STARTS, 1)), noise
        )
        done = targets.done_probability(dream.done_logit)
        weights = rl.step_weights(rl.soft_discounts(done, imagine.discount, imagine.stop_threshold)[0])
        scale = reward_scale.divisors(self.params.scale, targets.scale_floor)[game]
        real, whole = real_returns(after, imagine.discount)
        imagined, real = np.asarray(scale * (weights * dream.reward).sum(1))[whole], real[whole]
        varies = whole.any() and imagined.std() > 0 and real.std() > 0
        return {
            "return_imagined": float(imagined.mean()) if whole.any() else None,
            "return_real": float(real.mean()) if whole.any() else None,
            "return_correlation": float(np.corrcoef(imagined, real)[0, 1]) if varies else None,
        }

    def draw(self, parts: Sequence[Part], picture: Path, rng: np.random.Generator) -> None:
        """For each game, a stretch of play, its tokens decoded, and the dream under the same actions."""
        networks, horizon = self.networks, pictures.COLUMNS - 1

        @jax.jit
        def frames(model: Tree, tokenizer: Tree, start: Windows, after: replay.Rows, noise: Array) -> Array:
            actions = jax.numpy.concatenate([start.rows.action[:, -1:], after.action[:, :-1]], 1)
            world, _ = imagination.enter(networks, model, start)
            _, dream = imagination.follow(networks, model, world, actions.astype(int), noise)
            present = start.rows.tokens[0, -1:]
            tokens = jax.numpy.concatenate([present, after.tokens[0], present, dream.tokens[0]])
            return networks.decode(tokenizer, tokens)

        strips = {}
        for game, (data, indices) in enumerate(parts):
            starts = np.cumsum(data.rows["first"][indices])
            crossed = starts[horizon:] - starts[:-horizon]
            time = rng.choice(np.flatnonzero(crossed == crossed.min()), 1)
            start, after = self._around(game, time, horizon)
            noise = rng.random(after.tokens.shape, np.float32)
            decoded = np.asarray(frames(self._model(start), self.params.tokenizer, start, after, noise))
            real = data.frames(indices[time + np.arange(horizon + 1)]) / 255
            title = (
                f"{data.name}: real frames, their tokens, and the dream from the first under the same actions"
            )
            strips[title] = [real, *np.split(decoded, 2)]
        pictures.save(strips, picture)
