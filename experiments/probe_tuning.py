"""The baselines' retention weights on the probe games: `tokwm sweep experiments/probe_tuning.py --jobs 2`."""

from typing import Any

from experiments.probe import LONGER

TRIED: dict[str, tuple[str, list[float]]] = {
    "clear": ("clear.policy_weight", [0.2, 1]),
    "ewc": ("ewc.weight", [10_000, 1_000_000]),
    "online_ewc": ("ewc.online_weight", [175, 17_500]),
    "progress_compress": ("ewc.compress_weight", [300_000]),
}


def get_study() -> dict[str, Any]:
    arms = {
        f"{agent}_{value}": {"agent": agent, key: value}
        for agent, (key, values) in TRIED.items()
        for value in values
    }
    overrides = LONGER | {"evaluation.every": 0, "evaluation.controls": False}
    return {"config": "probe", "seeds": [100], "overrides": overrides, "arms": arms}
