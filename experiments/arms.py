"""The arms that the shipped studies share."""

from typing import Any

BASELINES = ("impala", "ewc", "online_ewc", "progress_compress", "clear")


def table_4(for_baselines: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {
        "tokwm": {},
        "no_lora": {"adapt.mode": "heads"},
        "no_rehearsal": {"imagine.games": "current"},
        **{name: {"agent": name, **for_baselines} for name in BASELINES},
        "random": {"agent": "random"},
    }
