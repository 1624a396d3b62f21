"""The arms that the shipped studies share."""

from typing import Any

BASELINES = ("impala", "ewc", "online_ewc", "progress_compress", "clear")
RETENTION_KEYS = {
    "clear": "clear.policy_weight",
    "ewc": "ewc.weight",
    "online_ewc": "ewc.online_weight",
    "progress_compress": "ewc.compress_weight",
}


def table_4(for_baselines: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {
        "tokwm": {},
        "no_lora": {"adapt.mode": "heads"},
        "no_rehearsal": {"imagine.games": "current"},
        **{name: {"agent": name, **for_baselines} for name in BASELINES},
        "random": {"agent": "random"},
    }


def retention_weights(tried: dict[str, list[float]]) -> dict[str, dict[str, Any]]:
    return {
        f"{agent}_{value}": {"agent": agent, RETENTION_KEYS[agent]: value}
        for agent, values in tried.items()
        for value in values
    }
