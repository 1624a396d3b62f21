"""Which runs may be averaged: those that finished, and that have the same evaluations."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tokwm_jax.analysis.arms import Arms
from tokwm_jax.analysis.runs import RunLogs
from tokwm_jax.analysis.tables import MODE_TITLES, some

LEFT_OUT = ", and is left out of the comparison"


def _holes(run: RunLogs) -> str:
    holes = [
        f"{hole.game} ({MODE_TITLES[hole.mode]}) at step {run.boundaries[hole.tasks_done]:,}"
        for hole in run.holes
    ]
    return f"{run.folder} lacks the boundary evaluation of {some(holes)}"


def _design(run: RunLogs) -> tuple[tuple[str, ...], int, tuple[str, ...]]:
    return tuple(run.games), run.tasks, tuple(run.modes)


def _gaps(runs: Sequence[RunLogs]) -> Iterator[str]:
    """Of controls, and of evaluations between boundaries. The tables can do without either."""
    held = [{(row.step, row.game, row.mode) for row in run.evaluations} for run in runs]
    everything = set().union(*held)
    for run, own in zip(runs, held, strict=True):
        if gaps := sorted(everything - own):
            named = [f"{game} ({MODE_TITLES.get(mode, mode)}) at step {step:,}" for step, game, mode in gaps]
            yield (
                f"{run.folder} lacks the evaluation of {some(named)}, which another seed has. The curves "
                "skip such points, and the normalisers and controls come from the rows that exist"
            )


def counted(arms: Arms) -> tuple[Arms, list[str]]:
    """Each arm's runs that count, and a warning for each run that is left out or lacks something."""
    finished = [run for runs in arms.values() for run in runs if run.finished]
    lacked = [{(hole.tasks_done, hole.game) for hole in run.holes} for run in finished]
    # What every run lacks in every mode makes none unlike another.
    shared = set.intersection(*lacked) if lacked else set()
    kept: Arms = {}
    notes = []
    for name, runs in arms.items():
        whole = []
        for run in runs:
            alike = run.finished and len(run.holes) == len(shared) * len(run.modes)
            if not run.finished:
                notes.append(f"{run.folder} is unfinished, at step {run.evaluations[-1].step:,}{LEFT_OUT}")
            if run.holes:
                notes.append(_holes(run) + (", so the means leave that out" if alike else LEFT_OUT))
            if alike:
                whole.append(run)
        designs = Counter(map(_design, whole))
        usual = max(designs, key=lambda design: (designs[design], len(design[2])), default=None)
        kept[name] = [run for run in whole if _design(run) == usual]
        notes += [
            f"{run.folder} has other games, cycles or modes than the rest of {name}{LEFT_OUT}"
            for run in whole
            if _design(run) != usual
        ]
        notes += _gaps(kept[name])
    return kept, notes
