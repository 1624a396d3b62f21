"""What we ask of the method on the six games, judged from its published runs."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tokwm_jax.analysis.aggregate import over_seeds

# The better of random play and the best held action, fixed before any agent was tuned.
FLOORS = {
    "SpaceInvaders": 285,
    "Krull": 1657,
    "BeamRider": 660,
    "Hero": 879,
    "StarGunner": 620,
    "MsPacman": 241,
}


class Scores(NamedTuple):
    """One game's mean returns, with an entry for each seed."""

    blindfolded: Sequence[float]
    just_trained: Sequence[float]
    final: Sequence[float]
    agnostic: Sequence[float]  # final, without the task id


class Verdict(NamedTuple):
    above_floor: list[str]
    above_blindfold: list[str]  # among those
    kept: float | None  # share of their gain that the earlier ones among those have at the end
    without_id: float | None  # share of their final gain that needs no task id


def gather(summaries: Sequence[dict[str, Any]]) -> dict[str, Scores]:
    """In the order of play, from `metrics.summarise` of each seed."""

    def means(game: str, name: str) -> list[float]:
        return [run["scores"][game][name]["mean"] for run in summaries]

    return {
        game: Scores(
            blindfolded=means(game, "blindfolded"),
            just_trained=means(game, "just_trained"),
            final=means(game, "final"),
            agnostic=[run["modes"]["agnostic"]["returns"][index][-1] for run in summaries],
        )
        for index, game in enumerate(summaries[0]["games"])
    }


def beats(scores: Sequence[float], others: Sequence[float]) -> bool:
    """Whether the per-seed differences average more than two of their standard errors."""
    margin = over_seeds(score - other for score, other in zip(scores, others, strict=True))
    return margin["standard_error"] is not None and margin["mean"] > 2 * margin["standard_error"]


def _share(games: Iterable[tuple[str, Sequence[float], Sequence[float]]]) -> float | None:
    """Of one score's gain over the floor that another has. A game counts as 1 at most, and as 0 if there
    is no gain to share."""
    shares = []
    for game, *scores in games:
        part, whole = (statistics.fmean(seeds) - FLOORS[game] for seeds in scores)
        shares.append(min(part / whole, 1) if whole > 0 else 0)
    return statistics.fmean(shares) if shares else None


def judge(games: dict[str, Scores]) -> Verdict:
    won = {game: x for game, x in games.items() if beats(x.just_trained, [FLOORS[game]] * len(x.final))}
    return Verdict(
        list(won),
        [game for game, x in won.items() if beats(x.just_trained, x.blindfolded)],
        _share((game, x.final, x.just_trained) for game, x in won.items() if game != list(games)[-1]),
        _share((game, x.agnostic, x.final) for game, x in won.items()),
    )


def rows(summaries: Sequence[dict[str, Any]]) -> list[list[str]]:
    """Each goal, what was found, and whether that meets it."""

    def games(names: list[str], least: int) -> list[str]:
        return [", ".join(names) or "none", "yes" if len(names) >= least else "no"]

    def share(value: float | None, least: float) -> list[str]:
        return ["n/a", "no"] if value is None else [f"{value:.1%}", "yes" if value >= least else "no"]

    found = judge(gather(summaries))
    return [
        ["Just trained, it beats the floor on four games", *games(found.above_floor, 4)],
        ["On two of those it beats its blindfold", *games(found.above_blindfold, 2)],
        ["The earlier ones among those keep 80% of their gain", *share(found.kept, 0.8)],
        ["Without the task id, the final agent has 90% of its gain", *share(found.without_id, 0.9)],
    ]
