"""CORA's convention for returns, and when it misleads."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from statistics import fmean

from tokwm_jax.analysis.arms import Arms
from tokwm_jax.analysis.runs import MODES, RunLogs

WINDOW = 20


def smoothed(run: RunLogs) -> RunLogs:
    """Each return becomes the mean of its game's and mode's last 20 evaluations. Controls stay."""
    recent: dict[tuple[str, str], deque[float]] = defaultdict(lambda: deque(maxlen=WINDOW))
    rows = []
    for row in run.evaluations:
        window = recent[row.game, row.mode]
        window.append(row.mean)
        rows.append(row._replace(returns=[fmean(window)]) if row.mode in MODES else row)
    return run._replace(evaluations=rows)


def _fewest_in_a_game(run: RunLogs) -> int:
    """Evaluations of one game in one mode during one game's training, its closing boundary included."""
    rows = [row for row in run.evaluations if row.mode in MODES]
    between = Counter((row.game, row.mode, row.tasks_done + 1) for row in rows if not row.boundary)
    closing = (row for row in rows if row.boundary and row.tasks_done)
    return min((between[row.game, row.mode, row.tasks_done] + 1 for row in closing), default=WINDOW)


def warnings(arms: Arms) -> Iterator[str]:
    by_count = defaultdict(list)
    for name, runs in arms.items():
        by_count[min(map(_fewest_in_a_game, runs))].append(name)
    for count, names in by_count.items():
        if count < WINDOW:
            yield (
                f"--cora's smoothing window of {WINDOW} evaluations spans whole games in {', '.join(names)}, "
                f"where a game's training has only {count}. It blurs learning with forgetting, and can "
                "reverse the signs of F and Z"
            )
