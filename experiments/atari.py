"""Table 4 and the ablations on the six games, at the `laptop` budget: `tokwm sweep experiments/atari.py`."""

from typing import Any

from experiments.arms import table_4


def get_study() -> dict[str, Any]:
    return {"config": "laptop", "seeds": [0, 1, 2], "arms": table_4({})}
