"""The paper's Tables 4-12 at full size, for a cluster with GPUs. This study has never been run.

Each run is evaluated with and without the task id, so `tokwm` gives Tables 5, 7, 9 and 11, and `no_lora`
Tables 6, 8, 10 and 12. The baselines have CORA's settings, and the method's protocol and budget.
"""

from typing import Any

BASELINES = ("impala", "ewc", "online_ewc", "progress_compress", "clear", "random")


def get_study() -> dict[str, Any]:
    arms = {
        "tokwm": {},
        "no_lora": {"adapt.mode": "heads"},
        "no_rehearsal": {"imagine.games": "current"},
        **{name: {"agent": name} for name in BASELINES},
    }
    return {"config": "paper", "seeds": [0, 1, 2, 3, 4], "overrides": {"platform": "gpu"}, "arms": arms}
