"""The baselines' retention weights on the probe games: `tokwm sweep experiments/retention_tuning.py`."""

from typing import Any

from experiments.arms import retention_weights
from experiments.probe import LONGER

# CORA's value comes first.
TRIED: dict[str, list[float]] = {
    "clear": [0.01, 0.2, 0.5, 1],
    "ewc": [10_000, 100_000, 1_000_000, 100_000_000],
    "online_ewc": [175, 17_500, 1_750_000, 175_000_000, 17_500_000_000],
    "progress_compress": [3000, 300_000, 30_000_000, 3_000_000_000],
}


def get_study() -> dict[str, Any]:
    overrides = LONGER | {"evaluation.every": 0, "evaluation.controls": False}
    return {"config": "probe", "seeds": [100], "overrides": overrides, "arms": retention_weights(TRIED)}
