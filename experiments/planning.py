"""What search in the world model does to a score: `tokwm sweep experiments/planning.py`."""

from typing import Any


def get_study() -> dict[str, Any]:
    return {
        "config": "quick",
        "seeds": [0, 1, 2],
        "overrides": {"games": "minatar:breakout", "clip_steps": 0},
        "arms": {"tokwm": {}, "plan": {"agent": "examples.plan:make", "extra.simulations": 16}},
    }
