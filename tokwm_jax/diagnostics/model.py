"""The world model's validation on held-out episodes."""

import math
from collections.abc import Sequence

import jax
import numpy as np
from jax import Array

from tokwm_jax.core import interrupt, replay
from tokwm_jax.core.types import Tree
from tokwm_jax.method import losses
from tokwm_jax.method.model_learning import ModelLearner, ModelState, Windows

BATCH = 32


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def summarise(
    token_loss: np.ndarray, reward_error: np.ndarray, done: np.ndarray, terminal: np.ndarray
) -> dict:
    """From one value for each transition. `done` is a probability. What is undefined is None."""
    called = done > 0.5
    hits = (called & terminal).sum()
    count = len(done)
    return {
        "transitions": count,
        "perplexity": math.exp(token_loss.mean()) if count else None,
        "reward_rmse": math.sqrt(np.square(reward_error).mean()) if count else None,
        "done_precision": ratio(hits, called.sum()),
        "done_recall": ratio(hits, terminal.sum()),
        "done_f1": ratio(2 * hits, called.sum() + terminal.sum()),
        "done_rate_predicted": ratio(done.sum(), count),
        "done_rate_real": ratio(terminal.sum(), count),
    }


def validate(
    learner: ModelLearner, state: ModelState, store: replay.Replay, games: Sequence[str]
) -> dict[str, dict]:
    """Scores every transition once, for each game.

    The windows are twice the trained length. Through stacked layers, imagination reaches further back than
    training did, and `perplexity_past_window` shows whether that hurts.
    """
    networks = learner.networks
    window, known = networks.config.model.window, np.full(BATCH, networks.config.conditioner.id_dropout < 1)

    @jax.jit
    def measure(state: ModelState, batch: Windows) -> tuple[Array, ...]:
        prediction, outcome = learner.predict(state.plastic, state.scale, batch)
        target: Tree = outcome
        token_loss = losses.token_loss(prediction.token_logits, target.tokens)
        return (
            ~target.first,
            token_loss,
            prediction.reward - target.reward,
            learner.done_probability(prediction),
            target.terminal,
        )

    results = {}
    for game, name in enumerate(games):
        ends, measured = np.arange(store.written[game] - 1, -1, -2 * window), []
        for start in range(0, len(ends), BATCH):
            interrupt.check()
            # The padding points at row 0, which is no transition.
            time = np.concatenate([ends[start : start + BATCH], np.zeros(BATCH, int)])[:BATCH]
            places = replay.Places(np.full(BATCH, game, np.int32), np.zeros(BATCH, int), time)
            rows = replay.windows(store, places, networks.lead_in + 2 * window + 1)
            measured.append(jax.device_get(measure(state, Windows(rows, places.game, known))))
        valid, *columns = (np.concatenate(column) for column in zip(*measured, strict=True))
        late = valid & (np.arange(2 * window) >= window)
        results[name] = summarise(*(column[valid] for column in columns))
        results[name]["perplexity_past_window"] = summarise(*(column[late] for column in columns))[
            "perplexity"
        ]
    return results
