"""The world model's one-step predictions on held-out episodes, each beside what a trivial model achieves."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.core import replay
from tokwm_jax.core.types import Game, Tree
from tokwm_jax.method import adapters, losses
from tokwm_jax.method.model_learning import ModelLearner, Windows
from tokwm_jax.method.networks import Networks
from tokwm_jax.method.objectives import Model
from tokwm_jax.nets.predictions import Prediction
from tokwm_jax.runtime import interrupt

BATCH = 32


class Scored(NamedTuple):
    """A value for each transition, or [N, K] for each of its tokens."""

    token_loss: np.ndarray
    wrong_action_loss: np.ndarray
    right: np.ndarray  # [N, K]: the likeliest token is the true one
    changed: np.ndarray  # [N, K]
    reward_predicted: np.ndarray
    reward: np.ndarray
    done: np.ndarray  # a probability
    terminal: np.ndarray


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _skill(predicted: np.ndarray, real: np.ndarray) -> float | None:
    """The share of the best constant's squared error that is gone. Below 0, a constant is better."""
    if not len(real) or real.min() == real.max():
        return None
    return float(1 - np.square(predicted - real).mean() / real.var())


def summarise(scored: Scored) -> dict[str, float | None]:
    """What is undefined is None."""
    done, terminal, changed, count = scored.done, scored.terminal, scored.changed, len(scored.done)
    called = done > 0.5
    hits = (called & terminal).sum()
    return {
        "transitions": count,
        "perplexity": math.exp(scored.token_loss.mean()) if count else None,
        "perplexity_wrong_actions": math.exp(scored.wrong_action_loss.mean()) if count else None,
        "wrong_action_nats": ratio(
            (scored.wrong_action_loss - scored.token_loss).sum() * changed.shape[1], count
        ),
        "token_accuracy": ratio(scored.right.sum(), changed.size),
        "token_accuracy_of_copying": ratio((~changed).sum(), changed.size),
        "changed_token_accuracy": ratio((scored.right & changed).sum(), changed.sum()),
        "reward_rmse": math.sqrt(np.square(scored.reward_predicted - scored.reward).mean())
        if count
        else None,
        "reward_skill": _skill(scored.reward_predicted, scored.reward),
        "reward_rate_predicted": ratio(scored.reward_predicted.sum(), count),
        "reward_rate_real": ratio(scored.reward.sum(), count),
        "done_precision": ratio(hits, called.sum()),
        "done_recall": ratio(hits, terminal.sum()),
        "done_f1": ratio(2 * hits, called.sum() + terminal.sum()),
        "done_skill": _skill(done, terminal.astype(float)),
        "done_rate_predicted": ratio(done.sum(), count),
        "done_rate_real": ratio(terminal.sum(), count),
    }


def other_actions(actions: np.ndarray, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each action, another legal one, if there is one."""
    ids = np.flatnonzero(legal)
    shift = rng.integers(1, max(len(ids), 2), actions.shape)
    return ids[(np.searchsorted(ids, actions) + shift) % len(ids)].astype(actions.dtype)


def _likeliest(networks: Networks, prediction: Prediction) -> Array:
    """A family that draws a frame in its own way has no logits for each token. It draws one all but cold."""
    if networks.family.draws:
        return prediction.frame.sample(jnp.full((*prediction.reward.shape, networks.draws), 0.5), 1e-3)
    return prediction.token_logits.argmax(-1)


def validate(
    learner: ModelLearner, model: Model, store: replay.Replay, games: Sequence[Game]
) -> dict[str, dict]:
    """Scores every transition once, for each game.

    The windows are twice the trained length. Through stacked layers, imagination reaches further back than
    training did, and `perplexity_past_window` shows whether that hurts.
    """
    networks, rng = learner.networks, np.random.default_rng(0)
    window, known = networks.config.model.window, np.full(BATCH, networks.config.conditioner.id_dropout < 1)

    @jax.jit
    def measure(model: Model, batch: Windows) -> tuple[Tree, Scored]:
        weights = adapters.assemble(learner.adapter, model.frozen, model.plastic, batch.game, batch.known)
        prediction, target = learner.predict(weights, model.scale, batch)
        loss: Tree = losses.token_loss(prediction.frame, target.tokens)
        tokens: Tree = (
            _likeliest(networks, prediction) == target.tokens,
            batch.rows.tokens[:, networks.lead_in : -1] != target.tokens,
        )
        heads: Tree = (
            prediction.reward,
            target.reward,
            learner.targets.done_probability(prediction.done_logit),
            target.terminal,
        )
        scored = ~target.first, Scored(loss, loss, *tokens, *heads)
        return jax.tree.map(lambda x: x[:, 1:], scored)  # as in training, the first row is only context

    def score(rows: replay.Rows, game: np.ndarray) -> Tree:
        return jax.device_get(measure(model, Windows(rows, game, known)))

    results = {}
    for index, game in enumerate(games):
        ends, measured = np.arange(store.written[index] - 1, -1, -2 * window), []
        for start in range(0, len(ends), BATCH):
            interrupt.check()
            # The padding points at row 0, which is no transition.
            time = np.concatenate([ends[start : start + BATCH], np.zeros(BATCH, int)])[:BATCH]
            places = replay.Places(np.full(BATCH, index, np.int32), np.zeros(BATCH, int), time)
            rows = replay.windows(store, places, networks.lead_in + 2 * window + 2)
            valid, scored = score(rows, places.game)
            _, misled = score(rows._replace(action=other_actions(rows.action, game.legal, rng)), places.game)
            measured.append((valid, scored._replace(wrong_action_loss=misled.token_loss)))
        valid, scored = jax.tree.map(lambda *parts: np.concatenate(parts), *measured)
        late = valid & (np.arange(2 * window) >= window)
        whole, past = (summarise(Scored(*(column[rows] for column in scored))) for rows in (valid, late))
        results[game.name] = whole | {"perplexity_past_window": past["perplexity"]}
    return results
