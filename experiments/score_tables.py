"""The tables of `docs/results.md`, from the logs in `experiments/results`."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from experiments.benchmark_tables import Table
from tokwm_jax.analysis import metrics, runs, tables
from tokwm_jax.core import scores
from tokwm_jax.core.statistics import above, above_in_pairs, margin
from tokwm_jax.runs.presets import LADDER

RESULTS = Path(__file__).parent / "results"
DREAMS = ("Dreams", "Floor", "Blindfolded", "Real play alone")
STAGES = ("blindfolded", "just_trained", "final")
RUNGS = {
    "literal": "Nothing: the paper as it reads, at these sizes",
    "rates": "Higher learning rates, and no dropout",
    "small_tokens": "25 tokens for 16, each of its own patch alone",
    "copy_and_action": "The copy logit, and the action on every token",
    "relative_bias": "The model's bias by offset",
    "change_together": "One random number for a frame",
    "policy_places": "The policy's bias by offset, and smooth places",
    "policy_signal": "The critic's clamp and weight, Eq. 13's floor, and the choice of starts",
    "patches": "Exact 2x2 patches in the place of the VQ-VAE",
}
Seeds = Sequence[dict[str, Any]]  # `metrics.summarise` of each


def summaries(study: str, arm: str = "tokwm") -> Seeds:
    if not (folders := sorted(RESULTS.glob(f"{study}/{arm}/seed*"))):
        raise SystemExit(f"{RESULTS / study} has no run of {arm}; publish one with experiments.publish")
    return [metrics.summarise(runs.read(folder)) for folder in folders]


def means(seeds: Seeds, game: str, score: str) -> list[float]:
    return [seed["scores"][game][score]["mean"] for seed in seeds]


def _floors_in(seeds: Seeds, game: str) -> list[float]:
    """Each seed's score for the better of random play and the best held action."""
    return max((means(seeds, game, control) for control in ("random", "held")), key=statistics.fmean)


def floor(seeds: Seeds, game: str) -> float:
    return statistics.fmean(_floors_in(seeds, game))


def cell(values: Sequence[float], digits: int) -> str:
    """The mean ± Student's 95% interval."""
    half = margin(values)
    return f"{statistics.fmean(values):,.{digits}f}" + ("" if half is None else f" ± {half:,.{digits}f}")


def starred(values: Sequence[float], digits: int, beaten: bool) -> str:
    return cell(values, digits) + (r" \*" if beaten else "")


def sequence(study: str, digits: int, arm: str = "tokwm") -> Table:
    seeds, rows = summaries(study, arm), []
    for index, game in enumerate(seeds[0]["games"]):
        columns = [means(seeds, game, score) for score in STAGES]
        columns.append([seed["modes"]["agnostic"]["returns"][index][-1] for seed in seeds])
        rows.append(
            [game, f"{floor(seeds, game):,.{digits}f}", *(cell(column, digits) for column in columns)]
        )
    return ["Game", "Floor", "Blindfolded", "Just trained", "Final", "Final, no id"], rows


def against_controls(seeds: Seeds, game: str, digits: int = 1) -> list[str]:
    """Its just-trained score, and then the floor and the blindfold of the same runs."""
    own, blind = means(seeds, game, "just_trained"), means(seeds, game, "blindfolded")
    low = _floors_in(seeds, game)
    return [
        f"**{cell(own, digits)}**",
        starred(low, digits, above(own, low)),
        starred(blind, digits, above_in_pairs(own, blind)),
    ]


def _dreams(game: str, digits: int) -> list[str]:
    """The score of dreams, and of their three controls. A star marks one that they are above."""
    name = game.removeprefix("minatar:")
    dreams, real = (summaries("imagination", f"{name}_{kind}") for kind in ("dreams", "real"))
    own, played = means(dreams, game, "just_trained"), means(real, game, "just_trained")
    return [name, *against_controls(dreams, game, digits), starred(played, digits, above(own, played))]


def imagination() -> Table:
    rows = [[*_dreams(game, 1), f"{goal:g}"] for game, (_, goal) in scores.RANDOM_AND_GOAL.items()]
    return ["MinAtar", *DREAMS, "Goal"], rows


def each_seed(seeds: Seeds, game: str, digits: int = 1) -> str:
    return "; ".join(f"{score:,.{digits}f}" for score in means(seeds, game, "just_trained"))


def paper_small() -> Table:
    rows = []
    for name in "breakout", "freeway", "space_invaders":
        game, seeds = f"minatar:{name}", summaries("paper_small", f"{name}_paper")
        rows.append([name, *against_controls(seeds, game), each_seed(seeds, game)])
    return ["MinAtar", "The paper's networks", "Floor", "Blindfolded", "Each seed"], rows


def two_games() -> Table:
    seeds, rows = summaries("paper_small", "two_games"), []
    for game in seeds[0]["games"]:
        rows.append([game, *against_controls(seeds, game), cell(means(seeds, game, "final"), 1)])
    return ["Game", "Just trained", "Floor", "Blindfolded", "After both games"], rows


def ladder() -> Table:
    """Its last rung is a run of `paper_small`, so only the seeds that the ladder has are taken from that."""
    game, count = "minatar:space_invaders", len(summaries("ladder", "literal"))
    arms = {name: summaries("ladder", name) for name in ("literal", *list(LADDER)[:-1])}
    arms[list(LADDER)[-1]] = summaries("paper_small", "space_invaders_paper")[:count]
    arms["patches"] = summaries("ladder", "patches")
    rows = []
    for name, seeds in arms.items():
        scores = (cell(means(seeds, game, stage), 1) for stage in ("just_trained", "blindfolded"))
        rows.append([f"`{name}`", RUNGS[name], *scores])
    return ["Arm", "Adds", "Score", "Blindfolded"], rows


def planning() -> Table:
    game, rows = "minatar:breakout", []
    for arm, label in ("tokwm", "The policy"), ("plan", "Search"):
        seeds = summaries("planning", arm)
        rows.append([label, *against_controls(seeds, game), each_seed(seeds, game)])
    return ["Acts by", "Score", "Floor", "Blindfolded", "Each seed"], rows


def whole_runs() -> Table:
    """The online stage's time, as means over the published seeds."""
    rows = []
    for preset, arm in ("quick", "quick/tokwm"), ("laptop", "atari/tokwm"):
        spent = [json.loads(path.read_text())["seconds"] for path in RESULTS.glob(f"{arm}/*/run.json")]
        training, scoring = (
            statistics.fmean(x[phase] for x in spent) for phase in ("training", "evaluation")
        )
        share = scoring / (training + scoring)
        rows.append([f"`{preset}`", f"{training / 60:.1f}", f"{scoring / 60:.1f}", f"{share:.0%}"])
    return ["Preset", "Minutes of online training", "Minutes of evaluation", "Evaluation's share"], rows


def diagnosis(pattern: str, names: Sequence[str]) -> Table:
    """Of the agent's own play, in the runs that `pattern` finds."""
    rows = [
        [game, *(tables.number(figures[name], 2) for name in names)]
        for path in sorted(RESULTS.glob(f"{pattern}/diagnostics.json"))
        for game, figures in json.loads(path.read_text())["agent"].items()
    ]
    return ["Game", *(f"`{name}`" for name in names)], rows
