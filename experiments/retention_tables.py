"""The tables of `minatar`: what is learned, what is kept, and what each takes."""

import dataclasses
import functools
import math
import statistics
from collections.abc import Iterable, Sequence

import jax

from experiments.benchmark_tables import Table
from experiments.score_tables import RESULTS, Seeds, cell, means, summaries
from tokwm_jax.baselines import unrolls
from tokwm_jax.core import replay, scores, streams
from tokwm_jax.core.types import Tree
from tokwm_jax.runs import agents, work
from tokwm_jax.runs.config import Config, resolve

STUDY = "minatar"
ARMS = sorted(path.name for path in (RESULTS / STUDY).iterdir())
RETAINING = ("tokwm", "per_game", "mixture", "clear", "clear_10x", "impala", "impala_10x")
HEADLINE = {
    "per_game": "An expert for each game, told the game",
    "mixture": "The mixture, told nothing",
    "tokwm": "The paper's design, told the game",
    "clear_10x": "CLEAR, with ten times the steps",
    "ewc": "EWC",
    "clear": "CLEAR",
}


def _config(arm: str) -> Config:
    return resolve(str(min(RESULTS.glob(f"{STUDY}/{arm}/*/config.json"))), {})


@functools.cache
def teraflops(arm: str) -> float:
    """The matrix work of one run and its pretraining, as `--dry-run` counts it."""
    config = dataclasses.replace(_config(arm), attention="xla")
    return (work.count(config, pretraining=config.agent == agents.METHOD, online=True).flops or 0) / 1e12


def normalised(seeds: Seeds, score: str, games: Sequence[str] = ()) -> list[float]:
    """Each seed's mean over those games, or else over all."""
    each = [
        [scores.normalised(game, x) or 0.0 for x in means(seeds, game, score)]
        for game in games or seeds[0]["games"]
    ]
    return [statistics.fmean(seed) for seed in zip(*each, strict=True)]


def without_id(seeds: Seeds) -> list[float]:
    """Each seed's final mean over the games, when it is scored without the task id."""
    return [
        statistics.fmean(
            scores.normalised(game, returns[-1]) or 0.0
            for game, returns in zip(seed["games"], seed["modes"]["agnostic"]["returns"], strict=True)
        )
        for seed in seeds
    ]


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


def _best_first(arms: Iterable[str]) -> list[tuple[str, Seeds]]:
    found = [(arm, summaries(STUDY, arm)) for arm in arms]
    return sorted(found, key=lambda item: -statistics.fmean(normalised(item[1], "final")))


def headline() -> Table:
    rows = []
    for arm, seeds in _best_first(HEADLINE):
        final, blindfolded = (cell(normalised(seeds, score), 2) for score in ("final", "blindfolded"))
        rows.append([HEADLINE[arm], str(len(seeds)), f"**{final}**", blindfolded, f"{teraflops(arm):,.2f}"])
    return ["Agent", "Seeds", "Final score", "Blindfolded", "TFLOP"], rows


def finals() -> Table:
    rows = []
    for arm, seeds in _best_first(ARMS):
        played = seeds[0]["games"]
        rows.append(
            [
                f"`{arm}`",
                str(len(seeds)),
                *(f"{statistics.fmean(means(seeds, game, 'final')):.1f}" for game in played),
                f"{statistics.fmean(normalised(seeds, 'blindfolded')):.2f}",
                f"{statistics.fmean(normalised(seeds, 'just_trained')):.2f}",
                f"**{cell(normalised(seeds, 'final'), 2)}**",
                f"{statistics.fmean(without_id(seeds)):.2f}",
                f"{teraflops(arm):,.2f}",
            ]
        )
    names = [game.partition(":")[2] for game in played]
    return ["Arm", "Seeds", *names, "Blindfolded", "Just trained", "Final", "No id", "TFLOP"], rows


def retention() -> Table:
    rows = []
    for arm in RETAINING:
        seeds, config = summaries(STUDY, arm), _config(arm)
        shares = [f"{kept(seeds, game):.0%}" for game in config.games[:-1]]
        rows.append([f"`{arm}`", *shares, f"{held_bytes(config) / 1e6:.1f}"])
    return ["Arm", *(f"Kept of {game.partition(':')[2]}" for game in config.games[:-1]), "MB held"], rows
