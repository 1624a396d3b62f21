"""Table 4 and the ablations on the probe games: `tokwm sweep experiments/probe.py --jobs 2`."""

from typing import Any

BASELINES = ("impala", "ewc", "online_ewc", "progress_compress", "clear")


def get_study() -> dict[str, Any]:
    longer = {"steps_per_game": 60_000, "evaluation.every": 12_000}  # IMPALA needs it in order to learn
    arms = {
        "tokwm": {},
        "no_lora": {"adapt.mode": "heads"},
        "no_rehearsal": {"imagine.games": "current"},
        **{name: {"agent": name, **longer} for name in BASELINES},
        "random": {"agent": "random"},
    }
    return {"config": "probe", "seeds": [0, 1, 2], "arms": arms}
