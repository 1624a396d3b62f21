"""The tables of `minatar` and `unseen`: what is learned, what is kept, and what keeping it takes."""

import math
import statistics
from collections.abc import Sequence

import jax

from experiments.benchmark_tables import Table
from experiments.score_tables import RESULTS, Seeds, cell, means, summaries
from tokwm_jax.baselines import unrolls
from tokwm_jax.core import replay, scores, streams
from tokwm_jax.core.statistics import margin
from tokwm_jax.core.types import Tree
from tokwm_jax.runs import agents
from tokwm_jax.runs.config import Config, resolve

STUDY = "minatar"
ARMS = sorted(path.name for path in (RESULTS / STUDY).iterdir())
RETAINING = ("tokwm", "no_rehearsal", "per_game", "mixture", "dreamed", "clear", "clear_10x", "impala_10x")


def normalised(seeds: Seeds, score: str, games: Sequence[str] = ()) -> list[float]:
    """Each seed's mean over those games, or else over all."""
    each = [
        [scores.normalised(game, x) or 0.0 for x in means(seeds, game, score)]
        for game in games or seeds[0]["games"]
    ]
    return [statistics.fmean(seed) for seed in zip(*each, strict=True)]


def kept(seeds: Seeds, game: str) -> float:
    """The share of the gain over random play that is left at the end."""
    random, learned, final = (
        statistics.fmean(means(seeds, game, score)) for score in ("random", "just_trained", "final")
    )
    return (final - random) / (learned - random)


def _bytes(tree: Tree) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def held_bytes(config: Config) -> int:
    """What the agent holds for the sake of the earlier games while it plays the last, uncompressed."""
    agent, earlier = agents.build(config, [config.game(name) for name in config.games]), len(config.games) - 1
    if config.agent == "clear":
        count = agents.baseline(config).stores()["reservoir"]
        return count * _bytes(unrolls.blank(1, unrolls.LEAD + config.impala.unroll + 1, config.frame))
    if config.agent == "impala":
        return 0
    state = jax.eval_shape(agent.init, streams.key(0, "shapes"))
    if hasattr(state.params, "experts"):
        return earlier * _bytes(state.params.experts[0])
    play: replay.Rows = state.host.starts if config.rehearsal.starts else state.host.rows
    teacher = state.training[1] if config.rehearsal.starts else ()
    return earlier * _bytes(play) // len(config.games) + _bytes(teacher)


def finals() -> Table:
    """The best first."""
    found, rows = {arm: summaries(STUDY, arm) for arm in ARMS}, []
    for arm, seeds in sorted(found.items(), key=lambda item: -statistics.fmean(normalised(item[1], "final"))):
        final, played = normalised(seeds, "final"), seeds[0]["games"]
        rows.append(
            [
                f"`{arm}`",
                str(len(seeds)),
                *(f"{statistics.fmean(means(seeds, game, 'final')):.1f}" for game in played),
                f"{statistics.fmean(normalised(seeds, 'blindfolded')):.2f}",
                f"{statistics.fmean(normalised(seeds, 'just_trained')):.2f}",
                f"**{statistics.fmean(final):.2f}**" + (f" ± {half:.2f}" if (half := margin(final)) else ""),
            ]
        )
    names = [game.partition(":")[2] for game in played]
    return ["Arm", "Seeds", *names, "Blindfolded", "Just trained", "Final"], rows


def retention() -> Table:
    rows = []
    for arm in RETAINING:
        seeds, config = (
            summaries(STUDY, arm),
            resolve(str(min(RESULTS.glob(f"{STUDY}/{arm}/*/config.json"))), {}),
        )
        shares = [f"{kept(seeds, game):.0%}" for game in config.games[:-1]]
        rows.append([f"`{arm}`", *shares, f"{held_bytes(config) / 1e6:.1f}"])
    return ["Arm", *(f"Kept of {game.partition(':')[2]}" for game in config.games[:-1]), "MB held"], rows


def unseen() -> Table:
    game, rows = "minatar:asterix", []
    for arm in ("seen", "unseen", "unseen_20k"):
        seeds = summaries("unseen", arm)
        final = means(seeds, game, "final")
        each = ", ".join(f"{score:.1f}" for score in final)
        rows.append([f"`{arm}`", cell(means(seeds, game, "blindfolded"), 1), cell(final, 1), each])
    return ["Arm", "Blindfolded", "Final", "Its seeds"], rows
