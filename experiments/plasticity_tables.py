"""The tables of `plasticity`: what the model and the policy forget, and how soon a new game is learned."""

import json
import statistics

from experiments.benchmark_tables import Table
from experiments.retention_tables import normalised
from experiments.score_tables import RESULTS, cell, means, summaries
from tokwm_jax.analysis import runs

STUDY = "plasticity"
MODES = ("lora", "heads", "full")
LEARNED = 0.5  # of the way from random play to DQN


def _of_the_model(study: str, mode: str, figure: str) -> tuple[list[float], list[float]]:
    """Each seed's mean over the old games: just after each was trained, and after the last game."""
    just_trained, final = [], []
    for path in sorted(RESULTS.glob(f"{study}/{mode}/seed*/forgetting.json")):
        *earlier, last = json.loads(path.read_text())["after"]
        just_trained.append(statistics.fmean(each["games"][each["trained"]][figure] for each in earlier))
        final.append(statistics.fmean(last["games"][each["trained"]][figure] for each in earlier))
    return just_trained, final


def forgetting(study: str) -> Table:
    rows = []
    for mode in MODES:
        if not (RESULTS / study / mode).exists():
            continue
        loss = [cell(values, 1) for values in _of_the_model(study, mode, "nats")]
        skill = [cell(values, 2) for values in _of_the_model(study, mode, "reward_skill")]
        seeds = summaries(study, mode)
        old = seeds[0]["games"][:-1]
        score = [cell(normalised(seeds, stage, old), 2) for stage in ("just_trained", "final", "blindfolded")]
        rows.append(
            [f"`{mode}`", len(seeds), *(" → ".join(pair) for pair in (loss, skill, score[:2])), score[2]]
        )
    return ["Arm", "Seeds", "Model's loss", "Model's reward skill", "Policy's score", "Blindfolded"], rows


def steps_to_learn(run: runs.RunLogs) -> int | None:
    """Of the last game's own training, until an evaluation first reaches `LEARNED`."""
    start = run.boundaries[-2]
    for row in run.select(run.games[-1], run.modes[0]):
        if row.step > start and (row.normalised or 0.0) >= LEARNED:
            return row.step - start
    return None


def transfer() -> Table:
    rows = []
    for mode in MODES:
        for arm, label in (mode, "After two games"), (f"{mode}_fresh", "Fresh"):
            seeds = summaries(STUDY, arm)
            each = [
                steps_to_learn(runs.read(folder)) for folder in sorted(RESULTS.glob(f"{STUDY}/{arm}/seed*"))
            ]
            steps = ", ".join("never" if count is None else f"{count / 1000:.0f}" for count in each)
            game = seeds[0]["games"][-1]
            scored = [cell(means(seeds, game, score), 1) for score in ("final", "blindfolded", "random")]
            rows.append([f"`{mode}`", label, steps, *scored])
    header = ["Arm", "Start", "Each seed's thousands of steps to half of DQN", "Score after 12,000 steps"]
    return [*header, "Blindfolded", "Random play"], rows
