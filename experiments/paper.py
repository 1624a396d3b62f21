"""The paper's Tables 4-12 at full size, for a cluster with GPUs. This study has never been run.

Each run is evaluated with and without the task id, so `tokwm` gives Tables 5, 7, 9 and 11, and `no_lora`
Tables 6, 8, 10 and 12. The baselines have CORA's network, and the method's protocol and budget.
"""

from typing import Any

from experiments.arms import table_4


def get_study() -> dict[str, Any]:
    # CORA's batch would make 156 updates of a game's 100,000 steps. Drop this at a budget like its 50M.
    arms = table_4({"impala.batch": 8, "impala.unroll": 8})
    return {"config": "paper", "seeds": [0, 1, 2, 3, 4], "overrides": {"platform": "gpu"}, "arms": arms}
