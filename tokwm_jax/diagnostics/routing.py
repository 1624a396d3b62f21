"""Whether the router sends each game's frames to the expert that learned it, and how soon after a switch."""

import jax
import numpy as np

from tokwm_jax.core import replay
from tokwm_jax.core.types import Tree
from tokwm_jax.method import experts, router
from tokwm_jax.method.experts import Bank
from tokwm_jax.tokenizers.protocol import Tokenizer

SWITCHES, PATIENCE = 256, 32  # that are staged, and the frames after each


def routes(surprises: np.ndarray, first: np.ndarray) -> np.ndarray:
    """The expert that acts on each frame, from surprises [B, T, E]."""

    def step(evidence: jax.Array, given: Tree) -> tuple[jax.Array, jax.Array]:
        evidence = router.weigh(evidence, *given)
        return evidence, evidence.argmin(1)

    return np.asarray(jax.lax.scan(step, 0 * surprises[:, 0], (surprises.swapaxes(0, 1), first.T))[1]).T


def examine(
    bank: Bank, tokenizer: Tokenizer, store: replay.Replay, rng: np.random.Generator
) -> list[dict[str, float | None]]:
    """`store` has one stream for each game. A staged switch cuts to it from another, in mid-episode."""
    tokens, first, figures = tokenizer.gist(store.rows.tokens[:, 0]), store.rows.first[:, 0], []
    surprises = np.stack([router.surprise(expert.memory, tokens) for expert in bank.experts], -1)
    games, length = first.shape
    played = np.stack([expert.played for expert in bank.experts])
    owners = [experts.expert_of(bank, game) for game in range(games)]
    for game, routed in enumerate(routes(surprises, first)):
        own, noticed = owners[game], None
        alone = own not in owners[:game]  # a game that was taken for an earlier one has no right route
        if games > 1 and alone:
            sources = np.stack(
                [rng.choice(np.delete(np.arange(games), game), SWITCHES), np.full(SWITCHES, game)], 1
            )
            time = (rng.integers(length, size=(SWITCHES, 2, 1)) + np.arange(PATIENCE)) % length
            spliced = surprises[sources[..., None], time].reshape(SWITCHES, 2 * PATIENCE, -1)
            wrong = routes(spliced, np.zeros(spliced.shape[:2], bool))[:, PATIENCE:] != own
            noticed = float(1 + np.cumprod(wrong, 1).sum(1).mean())
        figures.append(
            {
                "expert": own,
                "routing_accuracy": float((routed == own).mean()) if alone else 0.0,
                "frames_to_notice": noticed,
                "steps_of_other_experts": int(played[:, game].sum() - played[own, game]),
                "expert_parameters": sum(x.size for x in jax.tree.leaves(bank.experts[own])),
            }
        )
    return figures
