"""Table 4 and the ablations on the probe games: `tokwm sweep experiments/probe.py --jobs 2`."""

from typing import Any

from experiments.arms import table_4

LONGER = {"steps_per_game": 30_000, "evaluation.every": 6000}  # IMPALA needs it in order to learn


def get_study() -> dict[str, Any]:
    return {"config": "probe", "seeds": [0, 1, 2], "arms": table_4(LONGER)}
