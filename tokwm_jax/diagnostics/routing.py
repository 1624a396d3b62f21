"""Whether the router sends each game's frames to the expert that learned it, and how soon after a switch."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

from tokwm_jax.core import replay
from tokwm_jax.core.types import Tree
from tokwm_jax.method import experts, router
from tokwm_jax.method.experts import Bank, Experts
from tokwm_jax.method.imagination import swap
from tokwm_jax.method.surprise import Transitions
from tokwm_jax.tokenizers.protocol import Tokenizer

SWITCHES, PATIENCE = 256, 32  # that are staged, and the frames after each
BATCH = 128


def routes(pictures: np.ndarray, models: np.ndarray, first: np.ndarray, begun: np.ndarray) -> np.ndarray:
    """The expert that acts on each frame, from the surprises [B, T, E] and [B, T, E, 2]."""

    def step(standing: router.Standing, given: Tree) -> tuple[router.Standing, jax.Array]:
        picture, model, begins = given
        return router.route(standing, picture, model, begins, jnp.asarray(begun))

    standing = router.level(len(pictures), len(begun))
    return np.asarray(jax.lax.scan(step, standing, swap((pictures, models, first)))[1]).T


def model_surprises(agent: Experts, bank: Bank, store: replay.Replay) -> np.ndarray:
    """[G, T, E, 2], at the transition to each row. `store` has one stream for each game."""
    games, _, length = store.priority.shape
    found = np.zeros((games, length, len(bank.experts), 2), np.float32)
    opened = [index for index, expert in enumerate(bank.experts) if expert.memory.usual]
    for game, start in itertools.product(range(games), range(0, length, BATCH)):
        time = np.minimum(start + np.arange(BATCH), length - 1)
        ends = replay.Places(np.full(BATCH, game), np.zeros(BATCH, int), time)
        given = Transitions.of(replay.windows(store, ends, agent.networks.lead_in + 2))
        for index in opened:
            found[game, time, index] = agent.model_surprise(bank, index, given)
    return found


def examine(
    bank: Bank, tokenizer: Tokenizer, store: replay.Replay, models: np.ndarray, rng: np.random.Generator
) -> list[dict[str, float | None]]:
    """`models` are the `model_surprises`. A staged switch cuts to a game from another, in mid-episode."""
    tokens, first, figures = tokenizer.gist(store.rows.tokens[:, 0]), store.rows.first[:, 0], []
    surprises = np.stack([router.surprise(expert.memory, tokens) for expert in bank.experts], -1)
    begun = np.array([expert.memory.usual > 0 for expert in bank.experts])
    games, length = first.shape
    played = np.stack([expert.played for expert in bank.experts])
    owners = [experts.expert_of(bank, game) for game in range(games)]
    for game, routed in enumerate(routes(surprises, models, first, begun)):
        own, noticed = owners[game], None
        alone = own not in owners[:game]  # a game that was taken for an earlier one has no right route
        if games > 1 and alone:
            sources = np.stack(
                [rng.choice(np.delete(np.arange(games), game), SWITCHES), np.full(SWITCHES, game)], 1
            )
            time = (rng.integers(length, size=(SWITCHES, 2, 1)) + np.arange(PATIENCE)) % length
            pictures, forecasts = (
                x[sources[..., None], time].reshape(SWITCHES, 2 * PATIENCE, *x.shape[2:])
                for x in (surprises, models)
            )
            wrong = (
                routes(pictures, forecasts, np.zeros(pictures.shape[:2], bool), begun)[:, PATIENCE:] != own
            )
            noticed = float(1 + np.cumprod(wrong, 1).sum(1).mean())
        figures.append(
            {
                "expert": own,
                "experts_opened": int(begun.sum()),
                "routing_accuracy": float((routed == own).mean()) if alone else 0.0,
                "frames_to_notice": noticed,
                "steps_of_other_experts": int(played[:, game].sum() - played[own, game]),
                "expert_parameters": sum(x.size for x in jax.tree.leaves(bank.experts[own])),
            }
        )
    return figures
