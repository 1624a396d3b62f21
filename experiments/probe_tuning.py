"""The baselines' retention weights on the probe games: `tokwm sweep experiments/probe_tuning.py --jobs 2`."""

from typing import Any

from experiments.probe import LONGER

TRIED = {
    "clear": ("clear.policy_weight", [1.0]),
    "ewc": ("ewc.weight", [1e4, 1e2]),
    "online_ewc": ("ewc.online_weight", [175.0, 17_500.0]),
    "progress_compress": ("ewc.compress_weight", [3e5]),
}


def get_study() -> dict[str, Any]:
    arms = {
        f"{agent}_{value:g}": {"agent": agent, key: value}
        for agent, (key, values) in TRIED.items()
        for value in values
    }
    overrides = LONGER | {"evaluation.every": 0, "evaluation.controls": False}
    return {"config": "probe", "seeds": [100], "overrides": overrides, "arms": arms}
