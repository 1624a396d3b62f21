"""The baselines' retention weights on the probe games: `tokwm sweep experiments/retention_tuning.py`."""

from typing import Any

from experiments.probe import LONGER

# CORA's value comes first.
TRIED: dict[str, tuple[str, list[float]]] = {
    "clear": ("clear.policy_weight", [0.01, 0.2, 0.5, 1]),
    "ewc": ("ewc.weight", [10_000, 100_000, 1_000_000, 100_000_000]),
    "online_ewc": ("ewc.online_weight", [175, 17_500, 1_750_000, 175_000_000, 17_500_000_000]),
    "progress_compress": ("ewc.compress_weight", [3000, 300_000, 30_000_000, 3_000_000_000]),
}


def get_study() -> dict[str, Any]:
    arms = {
        f"{agent}_{value}": {"agent": agent, key: value}
        for agent, (key, values) in TRIED.items()
        for value in values
    }
    overrides = LONGER | {"evaluation.every": 0, "evaluation.controls": False}
    return {"config": "probe", "seeds": [100], "overrides": overrides, "arms": arms}
