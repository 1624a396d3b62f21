"""Table 4 and the ablations on the six games, at the `laptop` budget: `tokwm sweep experiments/atari.py`."""

from typing import Any

BASELINES = ("impala", "ewc", "online_ewc", "progress_compress", "clear", "random")


def get_study() -> dict[str, Any]:
    arms = {
        "tokwm": {},
        "no_lora": {"adapt.mode": "heads"},
        "no_rehearsal": {"imagine.games": "current"},
        **{name: {"agent": name} for name in BASELINES},
    }
    return {"config": "laptop", "seeds": [0, 1, 2], "arms": arms}
