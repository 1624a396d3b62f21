"""The table of `baseline_search`: what each baseline tried, and which trial did best."""

from typing import Any, NamedTuple

from experiments.benchmark_tables import Table
from experiments.retention_tables import normalised
from experiments.score_tables import summaries
from tokwm_jax.runs import minatar_studies

REPLAYS, RATE = "impala.replays", "impala.rate"


class Trial(NamedTuple):
    settings: dict[str, Any]
    score: float


def trials(agent: str) -> list[Trial]:
    found = []
    for arm, settings in minatar_studies.baseline_search()["arms"].items():
        if settings["agent"] == agent:
            (score,) = normalised(summaries("baseline_search", arm), "final")
            found.append(Trial(settings, score))
    return found


def search() -> Table:
    rows = []
    for agent in minatar_studies.TUNED:
        tried = trials(agent)
        best = max(tried, key=lambda trial: trial.score)
        (own,) = best.settings.keys() - {"agent", REPLAYS, RATE}
        values = sorted({trial.settings[own] for trial in tried})
        shown = [
            f"**{value:,.10g}**" if value == best.settings[own] else f"{value:,.10g}" for value in values
        ]
        scores = f"{min(trial.score for trial in tried):.2f}", f"{best.score:.2f}"
        rows.append(
            [
                f"`{agent}`",
                f"`{own}`: {' or '.join(shown)}",
                best.settings[REPLAYS],
                best.settings[RATE],
                *scores,
            ]
        )
    return [
        "Baseline",
        "Its own setting, with the best in bold",
        "Best replays",
        "Best rate",
        "Worst trial",
        "Best trial",
    ], rows
